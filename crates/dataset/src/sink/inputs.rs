//! What a run reads, and so must never replace.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use crate::store::{InputFile, Location, Place};
use crate::table::Table;
use crate::{Monitor, ReadOptions, Result};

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
        let data = files.iter().filter_map(|file| match file.location {
            Location::Local(..) => Some(local(file.absolute_path())),
            Location::Remote(..) => Some(file.place()),
            // A shell may have redirected standard input from a file.
            Location::Pipe(_) => Some(local("/dev/stdin".as_ref())),
            Location::Nowhere => None,
        });
        let declared = options.schema.iter().chain(&options.proto);
        let declared = declared.filter_map(|path| Place::parse(path, options).ok());
        Self::at(data.chain(declared))
    }

    fn at(places: impl Iterator<Item = Place>) -> Self {
        Self { places: Arc::new(places.collect()), identities: Arc::default() }
    }

    pub fn of_table(table: &Table) -> Self {
        Self::of(&table.files, &table.options)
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
        self.identities = Arc::default();
    }

    pub(super) fn contains(&self, place: &Place) -> bool {
        let inputs = self.identities.get_or_init(|| self.places.iter().filter_map(Identity::of).collect());
        Identity::of(place).is_some_and(|identity| inputs.contains(&identity))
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
