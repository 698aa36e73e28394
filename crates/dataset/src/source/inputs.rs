//! What a run reads, and so must never replace.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::Table;
use crate::find::{INFO, is_description};
use crate::store::{InputFile, Location, Place};
use crate::{Monitor, ReadOptions, Result};

/// The files in which Hugging Face describes a data set.
const HUB_METADATA: [&str; 4] = ["README.md", "dataset_dict.json", "dataset_infos.json", "state.json"];

/// The files that a run reads. Shared with the Python package; not a stable interface.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Inputs {
    places: Arc<Vec<Place>>,
    /// The folders of the inputs, in which a data set may keep its metadata.
    folders: Arc<Vec<Place>>,
    /// Looked up only when something is to be replaced, and then once for all folders.
    real_places: Arc<OnceLock<HashSet<RealPlace>>>,
}

/// The same for every path to a file: through links, other mounts, and other spellings of a URL.
#[derive(Debug, PartialEq, Eq, Hash)]
enum RealPlace {
    /// Its folder is part of it, because replacing one hard link to a file leaves the others as they are.
    #[cfg(unix)]
    Local {
        device: u64,
        folder: u64,
        file: u64,
    },
    #[cfg(not(unix))]
    Local(PathBuf),
    Remote {
        service: String,
        bucket: String,
        key: PathBuf,
    },
}

impl Inputs {
    /// `files`, their data set's metadata, and the schema and the `.proto` files that they are read with.
    pub(crate) fn of(files: &[Arc<InputFile>], options: &ReadOptions) -> Self {
        let local = |path: &Path| Place { store: None, path: path.to_owned() };
        let data = files.iter().flat_map(|file| file.stored()).filter_map(|file| match file.location {
            Location::Local(..) | Location::Remote(..) => Some(file.absolute_place()),
            // A shell may have redirected standard input from a file.
            Location::Pipe(_) => Some(local("/dev/stdin".as_ref())),
            Location::Bundle(_) | Location::Nowhere => None,
        });
        let declared = options.schema.iter().chain(&options.proto);
        let declared = declared.filter_map(|path| Place::parse(path, options).ok());
        Self { folders: Arc::new(folders_of(files)), ..Self::at(data.chain(declared)) }
    }

    fn at(places: impl Iterator<Item = Place>) -> Self {
        Self { places: Arc::new(places.collect()), ..Self::default() }
    }

    pub fn of_table(table: &Table) -> Self {
        Self::of(&[&table.files, table.source.metadata_files()].concat(), &table.options)
    }

    /// A local file, or the files of a local folder.
    pub fn below(path: PathBuf, monitor: &Monitor) -> Result<Self> {
        let place = Place { store: None, path };
        let files = place.files_below(&|_| true, monitor)?;
        Ok(Self::at(files.iter().map(|file| file.place()).chain([place])))
    }

    /// Adds the files of `other`.
    pub fn add(&mut self, other: &Self) {
        Arc::make_mut(&mut self.places).extend_from_slice(&other.places);
        Arc::make_mut(&mut self.folders).extend_from_slice(&other.folders);
        self.real_places = Arc::default();
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.places.iter().map(|place| place.path.as_path())
    }

    /// Whether `folder` is one that they were found in.
    pub(crate) fn has_file_in(&self, folder: &Place) -> bool {
        let real = RealPlace::of(folder);
        self.folders.iter().any(|own| RealPlace::of(own) == real)
    }

    pub(crate) fn contains(&self, place: &Place) -> bool {
        let is_data = RealPlace::of(place).is_some_and(|real| {
            let all = || self.places.iter().filter_map(RealPlace::of).collect();
            self.real_places.get_or_init(all).contains(&real)
        });
        is_data || self.has_as_metadata(place)
    }

    fn has_as_metadata(&self, place: &Place) -> bool {
        let name = Path::new(place.path.file_name().unwrap_or_default());
        let is_of_hub = HUB_METADATA.iter().any(|known| name == Path::new(known));
        if !is_of_hub && !is_description(name) {
            return false;
        }
        let folder = place.parent();
        let real = RealPlace::of(&folder);
        let is_input = real.is_some() && self.folders.iter().any(|own| RealPlace::of(own) == real);
        // `metadata.json` and `LICENSE` are common names, which mean something only beside a manifest.
        let lacks_manifest =
            || matches!(folder.with_path(folder.path.join(INFO)).file(&Monitor::default()), Ok(None));
        is_input && (is_of_hub || !lacks_manifest())
    }
}

/// Each folder from that of a file up to the one that the user has named.
fn folders_of(files: &[Arc<InputFile>]) -> Vec<Place> {
    let mut folders = BTreeMap::new();
    let mut previous = None;
    for file in files.iter().flat_map(|file| file.stored()).filter(|file| file.is_local() || file.is_remote())
    {
        // The files of a folder come together.
        let whereabouts = Some((file.path.parent(), file.relative.parent()));
        if std::mem::replace(&mut previous, whereabouts) == whereabouts {
            continue;
        }
        let place = file.absolute_place();
        // Hugging Face keeps its card above the folder `data`.
        let is_in_data = place.path.parent().is_some_and(|folder| folder.ends_with("data"));
        let levels = file.relative.iter().count().max(1 + usize::from(is_in_data));
        for folder in place.path.ancestors().skip(1).take(levels).map(|path| place.with_path(path)) {
            folders.insert(folder.shown(), folder);
        }
    }
    folders.into_values().collect()
}

impl RealPlace {
    fn of(place: &Place) -> Option<Self> {
        let Some(store) = &place.store else { return Self::local(place.local_path().canonicalize().ok()?) };
        let (scheme, authority) = store.origin().split_once("://")?;
        let service = match scheme {
            "s3a" => "s3",
            "abfs" | "abfss" => "az",
            other => other,
        };
        // Azure's long form is `container@account`.
        let bucket = authority.split('@').next()?;
        Some(Self::Remote { service: service.to_owned(), bucket: bucket.to_owned(), key: place.path.clone() })
    }

    #[cfg(unix)]
    fn local(real: PathBuf) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        let folder = real.parent().unwrap_or(&real).metadata().ok()?;
        let file = real.metadata().ok()?;
        Some(Self::Local { device: file.dev(), folder: folder.ino(), file: file.ino() })
    }

    #[cfg(not(unix))]
    fn local(real: PathBuf) -> Option<Self> {
        Some(Self::Local(real))
    }
}
