//! The `metadata.csv`, `.jsonl` or `.parquet` files of a folder of pictures or sounds.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;

use crate::find::{MediaFolder, MetadataFile, SPLIT};
use crate::source::{Extent, Opening, Part, ReadEvent, Reader, Wanted, open_tables};
use crate::store::names::Name;
use crate::{Error, ErrorKind, Result, counted};

/// The column that says which file a row is about, from the folder of the metadata.
pub(super) const FILE_NAME: &str = "file_name";
/// A column whose name ends so names a second file of its row, such as a mask.
const SECOND_FILE: &str = "_file_name";
const BATCH_ROWS: usize = 8192;

/// The rows of all the files.
pub(super) struct Metadata {
    pub(super) rows: RecordBatch,
    /// The columns that were given a declared type.
    pub(super) typed: Vec<String>,
    /// By the paths below the data set's folder.
    rows_by_path: HashMap<PathBuf, Vec<u64>>,
    /// The paths of the rows' second files.
    second_files: HashSet<PathBuf>,
}

impl Metadata {
    /// `None` if `folder` has none.
    pub(super) fn read(folder: &MediaFolder, opening: &Opening<'_>) -> Result<Option<Self>> {
        let Opening { options, monitor, .. } = *opening;
        let files: Vec<_> = folder.metadata.iter().map(|metadata| Arc::clone(&metadata.file)).collect();
        let Some(first) = files.first() else { return Ok(None) };
        let Some(format) = Name::of(&first.path).table_format() else { return Ok(None) };
        if let Some(other) = files.iter().find(|file| Name::of(&file.path).table_format() != Some(format)) {
            let message = format!("{} and {} are in different formats", first.name(), other.name());
            return Err(Error::query(message).with_hint("keep the metadata of a folder in one format"));
        }
        let source = open_tables(format, &files, options, monitor)?;
        let schema = Arc::clone(source.schema());
        let Ok(names) = schema.index_of(FILE_NAME) else {
            monitor.note(format!("passed over {}, which has no column `{FILE_NAME}`", first.name()));
            return Ok(None);
        };
        let typed = options.types.keys().filter(|name| source.has_typed(name)).cloned().collect();
        let reader = source.reader(Wanted {
            files: files.into(),
            options: options.clone(),
            monitor: monitor.clone(),
            columns: (0..schema.fields().len()).collect(),
            payloads: false,
            positions: false,
            new_features: false,
            batch_size: BATCH_ROWS,
            hints: Vec::new(),
            changing_hints: Vec::new(),
        })?;

        let mut batches = Vec::new();
        let mut rows_by_path = HashMap::<_, Vec<_>>::new();
        let mut second_files = HashSet::new();
        let second_columns = schema.fields().iter().filter(|field| field.name().ends_with(SECOND_FILE));
        let second_columns: Vec<_> = second_columns.filter(|field| field.data_type().is_string()).collect();
        for field in &second_columns {
            let name = field.name();
            monitor.note(format!(
                "{name:?} has the names of files, not their contents; `read_blob` reads those"
            ));
        }
        let mut numbers = 0..;
        for (nth, metadata) in folder.metadata.iter().enumerate() {
            let mut missing = Vec::new();
            for batch in batches_of(&*reader, nth)? {
                let names = cast(batch.column(names), &DataType::LargeUtf8)?;
                for (name, row) in names.as_string::<i64>().iter().zip(numbers.by_ref()) {
                    let path = path_of(name, metadata)?;
                    if folder.paths.contains(&path) {
                        rows_by_path.entry(path).or_default().push(row);
                    } else if metadata.is_complete {
                        missing.push(name.unwrap_or_default().to_owned());
                    }
                }
                for column in second_columns.iter().filter_map(|field| batch.column_by_name(field.name())) {
                    let names = cast(column, &DataType::LargeUtf8)?;
                    let names = names.as_string::<i64>().iter();
                    second_files.extend(names.filter_map(|name| path_of(name, metadata).ok()));
                }
                batches.push(batch);
            }
            report_missing(&missing, metadata, folder, opening)?;
        }
        Ok(Some(Self { rows: concat_batches(&schema, &batches)?, typed, rows_by_path, second_files }))
    }

    /// Whether the file at `path` is only the second file of some row, and so no row itself.
    pub(super) fn is_second_file(&self, path: &Path) -> bool {
        self.second_files.contains(path) && self.rows_of(path).is_empty()
    }

    /// The rows whose column `split` names another split than their file's folder does, with that split.
    pub(super) fn moved_rows(&self, folder: &MediaFolder) -> Result<HashMap<u64, String>> {
        let mut moved = HashMap::new();
        let Some(splits) = self.rows.column_by_name(SPLIT).filter(|own| own.data_type().is_string()) else {
            return Ok(moved);
        };
        let splits = cast(splits, &DataType::LargeUtf8)?;
        let splits: Vec<_> = splits.as_string::<i64>().iter().collect();
        for (path, rows) in &self.rows_by_path {
            for &row in rows {
                if let Some(said) = splits[row as usize]
                    && folder.classes.is_other_split(path, said)
                {
                    moved.insert(row, said.to_owned());
                }
            }
        }
        Ok(moved)
    }

    /// The rows that are about the file at `path`.
    pub(super) fn rows_of(&self, path: &Path) -> &[u64] {
        self.rows_by_path.get(path).map_or(&[], Vec::as_slice)
    }
}

fn batches_of(reader: &dyn Reader, file: usize) -> Result<Vec<RecordBatch>> {
    let mut batches = Vec::new();
    for event in
        reader.read(Part { file, extent: Extent::WHOLE_FILE, share: None, limit: None, threads: 1 })?
    {
        if let ReadEvent::Rows(decoded) = event? {
            batches.push(decoded.rows);
        }
    }
    Ok(batches)
}

/// Where the file is that `metadata` calls `name`. Only listed files are ever read, whatever a name says.
fn path_of(name: Option<&str>, metadata: &MetadataFile) -> Result<PathBuf> {
    let fault = |message: String| Error::new(ErrorKind::Data, message).in_file(metadata.file.name());
    let name = name.ok_or_else(|| fault(format!("a row has no `{FILE_NAME}`")))?;
    let mut path = metadata.folder.clone();
    // Metadata that was written on Windows has backslashes.
    for part in Path::new(&name.replace('\\', "/")).components() {
        match part {
            Component::Normal(part) => path.push(part),
            Component::CurDir => {}
            Component::ParentDir if path != metadata.folder => _ = path.pop(),
            _ => {
                let error = fault(format!("the `{FILE_NAME}` {name:?} leads out of the folder"));
                return Err(error.with_hint("it is a path from the folder that the metadata is in"));
            }
        }
    }
    Ok(path)
}

fn report_missing(
    names: &[String],
    metadata: &MetadataFile,
    folder: &MediaFolder,
    opening: &Opening<'_>,
) -> Result<()> {
    let Some(first) = names.first() else { return Ok(()) };
    let count = counted(names.len() as u64, "row");
    let message = format!("the folder has no {} for {count}, such as {first:?}", folder.kind.noun());
    let error = Error::new(ErrorKind::Data, message).in_file(metadata.file.name());
    if !opening.options.skips_damage() {
        return Err(error.with_hint("`--on-corrupt skip` leaves those rows out"));
    }
    opening.monitor.warn(error.to_string());
    Ok(())
}
