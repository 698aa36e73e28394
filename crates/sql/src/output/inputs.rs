//! What a run reads, and so must never replace.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::ReadOptions;
use crate::files::{InputFile, Place, Source};

/// The files that a run reads. Shared with the Python package; not a stable interface.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct Inputs {
    places: Arc<Vec<Place>>,
    /// Looked up only when something is to be replaced, and then once for all folders.
    identities: Arc<OnceLock<HashSet<Identity>>>,
}

/// The same for every path to a file: through links, other mounts, and other spellings of a URL.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Identity {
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
    /// `files`, and the schema and the `.proto` files that they are read with.
    pub(crate) fn of(files: &[Arc<InputFile>], options: &ReadOptions) -> Self {
        let local = |path: &Path| Place { store: None, path: path.to_owned() };
        let data = files.iter().filter_map(|file| match file.source {
            Source::Local(..) => Some(local(file.location())),
            Source::Remote(..) => Some(file.place()),
            // A shell may have redirected standard input from a file.
            Source::Pipe(_) => Some(local("/dev/stdin".as_ref())),
            Source::Feed => None,
        });
        let declared = options.schema.iter().chain(&options.proto);
        let declared = declared.filter_map(|path| Place::parse(path, options.anonymous).ok());
        data.chain(declared).collect()
    }

    /// Adds the files of `other`.
    pub fn add(&mut self, other: &Self) {
        Arc::make_mut(&mut self.places).extend_from_slice(&other.places);
        self.identities = Arc::default();
    }

    pub(super) fn contains(&self, place: &Place) -> bool {
        let inputs = self.identities.get_or_init(|| self.places.iter().filter_map(Identity::of).collect());
        Identity::of(place).is_some_and(|identity| inputs.contains(&identity))
    }
}

impl FromIterator<Place> for Inputs {
    fn from_iter<I: IntoIterator<Item = Place>>(places: I) -> Self {
        Self { places: Arc::new(places.into_iter().collect()), identities: Arc::default() }
    }
}

impl Identity {
    fn of(place: &Place) -> Option<Self> {
        let Some(store) = &place.store else { return Self::local(place.path.canonicalize().ok()?) };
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
        let (folder, file) = (real.parent()?.metadata().ok()?, real.metadata().ok()?);
        Some(Self::Local { device: file.dev(), folder: folder.ino(), file: file.ino() })
    }

    #[cfg(not(unix))]
    fn local(real: PathBuf) -> Option<Self> {
        Some(Self::Local(real))
    }
}
