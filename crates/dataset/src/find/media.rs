//! Folders of pictures or sounds: which files they are, and what the folder around them says of each.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::labels::{Classes, key_of};
use super::splits::{are_alike_splits, has_split_word, is_split_name};
use crate::store::names::{Name, extension, is_dotted};
use crate::store::{InputFile, Place, Store};
use crate::{Error, Monitor, Result, counted};

const IMAGE_EXTENSIONS: &str =
    "apng avif bmp gif heic heif j2k jfif jp2 jpe jpeg jpg jxl pbm pgm png pnm ppm tga tif tiff webp";
const AUDIO_EXTENSIONS: &str = "aac aif aifc aiff au caf flac m4a mp3 oga ogg opus sph w64 wav wma";
const METADATA_NAMES: [&str; 3] = ["metadata.csv", "metadata.jsonl", "metadata.parquet"];
/// Up to one file of the other kind for this many is a stray, such as the cover of an album.
const FILES_PER_STRAY: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MediaKind {
    Image,
    Audio,
}

impl MediaKind {
    /// What the extension of `path` stands for. No such file is opened to see what it is.
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let extension = extension(path);
        let is_among = |known: &str| known.split(' ').any(|known| known == extension);
        if is_among(IMAGE_EXTENSIONS) {
            Some(Self::Image)
        } else {
            is_among(AUDIO_EXTENSIONS).then_some(Self::Audio)
        }
    }

    /// The name of the column that has the files' contents.
    pub(crate) fn column(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Audio => "audio",
        }
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Image => "picture",
            Self::Audio => "sound",
        }
    }
}

/// Whether a file is a picture or a sound of its folder. A class may start with `_`, as Spark's unfinished
/// work does, but `__MACOSX` and the like are none.
pub(super) fn is_media(file: &InputFile) -> bool {
    file.listing.is_none() && MediaKind::of(&file.path).is_some() && !is_aside(&file.relative)
}

fn is_aside(relative: &Path) -> bool {
    let is_reserved = |folder: &OsStr| {
        ["__", "_temporary"].iter().any(|start| folder.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    is_dotted(relative) || relative.parent().into_iter().flatten().any(is_reserved)
}

pub(super) fn is_metadata(path: &Path) -> bool {
    METADATA_NAMES.iter().any(|name| path.ends_with(name))
}

/// The kind of `media`, if they are the data of their folder. The `others` there hold no records.
pub(super) fn kind_of_folder(media: &[InputFile], others: &[&InputFile]) -> Result<Option<MediaKind>> {
    let stems: HashSet<_> = media.iter().map(|file| file.path.with_extension("")).collect();
    let mut text_tables = 0;
    for file in others.iter().filter(|file| !is_metadata(&file.path)) {
        let name = Name::of(&file.path);
        let is_table = name.table_format().is_some();
        if name.is_bare_shard() || (is_table && !name.is_sidecar()) {
            return Ok(None);
        }
        // `7.json` beside `7.jpg` is about that picture.
        text_tables += usize::from(is_table && !stems.contains(&file.path.with_extension("")));
    }
    if media.len() <= text_tables {
        return Ok(None);
    }

    let (images, sounds): (Vec<_>, Vec<_>) =
        media.iter().partition(|file| MediaKind::of(&file.path) == Some(MediaKind::Image));
    if sounds.len() * FILES_PER_STRAY <= images.len() {
        return Ok(Some(MediaKind::Image));
    }
    if images.len() * FILES_PER_STRAY <= sounds.len() {
        return Ok(Some(MediaKind::Audio));
    }
    let message = format!("{} is a picture and {} is a sound", images[0].name(), sounds[0].name());
    Err(Error::query(message).with_hint("pick one kind with a glob, such as 'DIR/**/*.wav'"))
}

/// A file that has a row for each picture or sound.
#[derive(Debug, Clone)]
pub(crate) struct MetadataFile {
    pub(crate) file: Arc<InputFile>,
    /// Its folder, below that of the data set.
    pub(crate) folder: PathBuf,
    /// Whether all the files below that folder are among the inputs.
    pub(crate) is_complete: bool,
}

/// The data set that some pictures or sounds belong to. The inputs may be only a part of it.
#[derive(Debug, Clone)]
pub(crate) struct MediaFolder {
    pub(crate) kind: MediaKind,
    pub(crate) classes: Classes,
    pub(crate) metadata: Vec<MetadataFile>,
    /// If there is metadata: the paths of the inputs' files, whichever splits are chosen later.
    pub(crate) paths: HashSet<PathBuf>,
    /// The folder that all the inputs are in, below that of the data set: a split, `key=value` folders, or nothing.
    pub(crate) root: PathBuf,
}

/// What the inputs have led to.
pub(super) struct Listed<'a> {
    pub(super) files: &'a [Arc<InputFile>],
    pub(super) passed_over: &'a [InputFile],
    /// The folder that they are all in.
    pub(super) root: &'a Path,
    pub(super) has_several_inputs: bool,
    /// Whether an input is a glob or a file, and not a folder.
    pub(super) is_partial: bool,
}

impl Listed<'_> {
    fn below_root<'a>(&self, file: &'a InputFile) -> &'a Path {
        file.path.strip_prefix(self.root).unwrap_or(&file.path)
    }

    /// The place of the root, if it is one that can be listed.
    fn root_place(&self) -> Option<Place> {
        let is_plain = |file: &Arc<InputFile>| {
            self.below_root(file).components().all(|part| matches!(part, Component::Normal(_)))
        };
        let first = self.files.first().filter(|_| self.files.iter().all(is_plain))?;
        let place = self.below_root(first).iter().fold(first.absolute_place(), |place, _| place.parent());
        (!place.store.as_ref().is_some_and(Store::is_web)).then_some(place)
    }
}

impl MediaFolder {
    /// A label has the same number whichever files are chosen, so a part of a data set has the rest listed too.
    pub(super) fn of(kind: MediaKind, listed: &Listed<'_>, monitor: &Monitor) -> Result<Self> {
        let own: Vec<_> = listed.files.iter().map(|file| listed.below_root(file)).collect();
        let mut folder = Self {
            kind,
            classes: Classes::of(&own),
            metadata: Vec::new(),
            paths: HashSet::new(),
            root: PathBuf::new(),
        };
        let around = match folder.list_around(listed, &own, monitor) {
            Err(error) if error.is_forbidden() || is_denied(&error) => {
                monitor.note(format!("only the folders of the inputs are numbered as classes: {error}"));
                Vec::new()
            }
            around => around?,
        };
        let own: Vec<_> = own.iter().map(|path| folder.root.join(path)).collect();
        if !around.is_empty() {
            let of_kind = around.iter().filter(|file| MediaKind::of(&file.path) == Some(kind));
            let all = of_kind.map(|file| file.relative.as_path()).chain(own.iter().map(PathBuf::as_path));
            let classes = Classes::of(&all.collect::<Vec<_>>());
            let own_count = folder.classes.names.len();
            if own_count > 0 && classes.names.len() > own_count {
                monitor.note(format!(
                    "the inputs have {own_count} classes, which are numbered among the {} of the folders around them",
                    classes.names.len()
                ));
            }
            folder.classes = classes;
        }

        let above_files: HashSet<_> = own.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        let inside = listed.passed_over.iter().filter(|file| is_metadata(&file.path));
        let inside = inside.map(|file| (file, folder.root.join(listed.below_root(file)), !listed.is_partial));
        let outside = around.iter().filter(|file| is_metadata(&file.path));
        let outside = outside.map(|file| (file, file.relative.clone(), false));
        let mut seen = HashSet::new();
        for (file, mut path, is_complete) in inside.chain(outside) {
            let is_new = seen.insert(path.clone());
            path.pop();
            if is_new && (is_complete || above_files.contains(path.as_path())) {
                folder.metadata.push(MetadataFile {
                    file: Arc::new(file.clone()),
                    folder: path,
                    is_complete,
                });
            }
        }
        if !folder.metadata.is_empty() {
            folder.paths = own.into_iter().collect();
        }
        let mut empty = listed.files.iter().filter(|file| file.size == 0);
        if let Some(first) = empty.next() {
            let count = counted(1 + empty.count() as u64, "empty file");
            monitor.warn(format!("the {}s have {count} among them, such as {}", kind.noun(), first.name()));
        }
        Ok(folder)
    }

    /// The files of the whole data set, unless the inputs are that. It sets `root`.
    fn list_around(
        &mut self,
        listed: &Listed<'_>,
        own: &[&Path],
        monitor: &Monitor,
    ) -> Result<Vec<InputFile>> {
        let Some(root) = listed.root_place() else { return Ok(Vec::new()) };
        let part = part_of_data_set(&root.path, self.classes.has_splits);
        if part.is_empty() && !listed.is_partial && !listed.has_several_inputs {
            return Ok(Vec::new());
        }
        let class_depth = own.iter().map(|path| self.classes.plain_folders(path).count()).max().unwrap_or(0);
        // Inputs that lie far apart are data sets of their own, and their common folder may hold anything.
        if listed.has_several_inputs && class_depth > 1 {
            return Ok(Vec::new());
        }
        let own_depth = own.iter().map(|path| path.iter().count()).max().unwrap_or(0);
        let depth = if listed.has_several_inputs || class_depth == 0 { own_depth } else { usize::MAX };
        let list = |folder: &Place, admit: &dyn Fn(&Path) -> bool| {
            let admit = |path: &Path| admit(path) && !is_aside(path);
            folder.entries_below(&[], &admit, monitor).map(|entries| entries.files)
        };

        if !part.is_empty() {
            let is_of_parts = |path: &Path| {
                let count = path.iter().count();
                let like_own = path.iter().zip(&part).take_while(|(name, own)| is_sibling(name, own)).count();
                let is_in_part = like_own == count.min(part.len());
                (is_in_part && count.saturating_sub(part.len()) <= depth)
                    || (like_own + 1 == count && is_metadata(path))
            };
            let whole = part.iter().skip(1).fold(root.parent(), |place, _| place.parent());
            let files = list(&whole, &is_of_parts)?;
            self.root = part.iter().collect();
            return Ok(files);
        }
        list(&root, &|path| path.iter().count() <= depth)
    }
}

/// The last folders of `root` that make it a part of a data set: `key=value`, and a split unless it `has_splits`
/// itself. An archive that is unpacked into a folder of its own has its split twice, as in `train/train/`.
fn part_of_data_set(root: &Path, has_splits: bool) -> Vec<&OsStr> {
    let mut split = None;
    let mut part = Vec::new();
    for name in root.iter().rev() {
        let is_in_part = key_of(name).is_some()
            || (!has_splits
                && (is_split_name(name) || has_split_word(name))
                && *split.get_or_insert(name) == name);
        if !is_in_part {
            break;
        }
        part.insert(0, name);
    }
    part
}

/// Whether the folder `name` is another part of the data set that `own` is a part of. `seg_train` is that for
/// `seg_test`, but `cars_train` is not for `pets_test`.
fn is_sibling(name: &OsStr, own: &OsStr) -> bool {
    if key_of(own).is_some() {
        return key_of(name) == key_of(own);
    }
    name == own || (is_split_name(name) && is_split_name(own)) || are_alike_splits(name, own)
}

fn is_denied(error: &Error) -> bool {
    error.kind() == crate::ErrorKind::Io(std::io::ErrorKind::PermissionDenied)
}
