//! The columns of a folder of pictures or sounds.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, LargeStringArray, RecordBatch, UInt64Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use tfarrow_bridge::Meaning;

use super::metadata::{FILE_NAME, Metadata};
use super::{Columns, WholeFiles, bundle};
use crate::find::{MediaFolder, MediaKind};
use crate::source::{Opened, Opening};
use crate::store::InputFile;
use crate::{Error, Result, counted};

const LABEL: &str = "label";
const LABEL_NAME: &str = "label_name";

/// `files` are in `folder`, and below `root`.
pub(in crate::source) fn open(
    folder: &MediaFolder,
    files: Vec<Arc<InputFile>>,
    root: &Path,
    opening: &Opening<'_>,
) -> Result<Opened> {
    let below_root = |file: &InputFile| file.path.strip_prefix(root).unwrap_or(&file.path).to_owned();
    let in_data_set = |file: &InputFile| folder.root.join(below_root(file));
    let mut files: Vec<_> = files.into_iter().map(Arc::unwrap_or_clone).collect();
    let metadata = Metadata::read(folder, opening)?;
    let classes = &folder.classes;
    let mut has_classes = !classes.names.is_empty();
    let mut metadata_rows = UInt64Array::new_null(0);
    if let Some(metadata) = &metadata {
        let listed = files.len();
        files.retain(|file| !metadata.is_second_file(&in_data_set(file)));
        if files.len() < listed {
            // The folders `images` and `masks` are no classes.
            let labels: HashSet<_> = files.iter().map(|file| classes.label(&in_data_set(file))).collect();
            has_classes &= labels.len() > 1;
        }
        (files, metadata_rows) = join(files, |file| metadata.rows_of(&in_data_set(file)), opening);
        move_to_splits(&mut files, &metadata_rows, &metadata.moved_rows(folder)?, opening)?;
    }

    let mut fields = vec![Field::new(FILE_NAME, DataType::LargeUtf8, true)];
    let names = LargeStringArray::from_iter_values(files.iter().map(|file| spell(&below_root(file))));
    let mut values: Vec<ArrayRef> = vec![Arc::new(names)];
    let is_in_metadata =
        |name: &str| metadata.as_ref().is_some_and(|metadata| metadata.rows.column_by_name(name).is_some());
    if has_classes && !is_in_metadata(LABEL) && !is_in_metadata(LABEL_NAME) {
        let labels: Vec<_> = files.iter().map(|file| classes.label(&in_data_set(file))).collect();
        let numbers: Int64Array = labels.iter().map(|label| label.map(|label| label as i64)).collect();
        let names: LargeStringArray =
            labels.iter().map(|label| label.map(|nth| &classes.names[nth])).collect();
        fields.push(Meaning::Labels(classes.names.clone()).mark(Field::new(LABEL, DataType::Int64, true)));
        fields.push(Field::new(LABEL_NAME, DataType::LargeUtf8, true));
        values.extend([Arc::new(numbers) as ArrayRef, Arc::new(names)]);
    }
    if let Some(Metadata { rows, .. }) = &metadata {
        for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            if field.name() != FILE_NAME {
                fields.push(Field::clone(field).with_nullable(true));
                values.push(take(column, &metadata_rows, None)?);
            }
        }
    }
    let listing = RecordBatch::try_new(Arc::new(Schema::new(fields.clone())), values)?;

    // The data's own names are never changed.
    let mut content = folder.kind.column().to_owned();
    while is_in_metadata(&content) {
        content.push('_');
    }
    let meaning = match folder.kind {
        MediaKind::Image => Meaning::Image,
        MediaKind::Audio => Meaning::Audio(None),
    };
    fields.insert(0, meaning.mark(Field::new(content, DataType::LargeBinary, true)));
    let typed = metadata.map(|metadata| metadata.typed).unwrap_or_default();
    let columns = Columns { schema: Arc::new(Schema::new(fields)), content: 0, is_media: true, typed };

    let above_root = classes.telling_folders(&folder.root.join("file")).count();
    let files =
        bundle(files, root, |file| classes.telling_folders(&in_data_set(file)).skip(above_root).collect());
    let metadata_files = folder.metadata.iter().map(|metadata| Arc::clone(&metadata.file)).collect();
    let source = WholeFiles { metadata_files, ..WholeFiles::new(columns, listing, &files) };
    Ok(Opened { source: Arc::new(source), files })
}

/// Gives a file the split that its row of the metadata names, where that is not its folder's.
fn move_to_splits(
    files: &mut [InputFile],
    rows: &UInt64Array,
    moved: &HashMap<u64, String>,
    opening: &Opening<'_>,
) -> Result<()> {
    // The choice has been made by the folders, before the metadata was read.
    if opening.options.chosen_splits().is_some() && !moved.is_empty() {
        let count = counted(moved.len() as u64, "row");
        let error = Error::usage(format!("the metadata puts {count} in another split than the folders do"));
        return Err(error.with_hint("choose by its column, as in `--split all --where \"split = 'train'\"`"));
    }
    for (file, row) in files.iter_mut().zip(rows) {
        if let Some(split) = row.and_then(|row| moved.get(&row)).filter(|_| file.split.is_some()) {
            file.split = Some(split.clone());
        }
    }
    Ok(())
}

/// With `/` between its parts on every system.
fn spell(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Each file once for each of its rows in the metadata, as a picture with five captions is five rows, and with
/// that row's number. A file that has no row is there once, with NULL.
fn join<'a>(
    files: Vec<InputFile>,
    rows_of: impl Fn(&InputFile) -> &'a [u64],
    opening: &Opening<'_>,
) -> (Vec<InputFile>, UInt64Array) {
    let mut joined = Vec::with_capacity(files.len());
    let mut rows = Vec::with_capacity(files.len());
    let mut unlisted = Vec::new();
    for file in files {
        let own = rows_of(&file);
        if own.is_empty() {
            unlisted.push(joined.len());
            rows.push(None);
        }
        rows.extend(own.iter().copied().map(Some));
        joined.extend(std::iter::repeat_n(file, own.len().max(1)));
    }
    if let Some(&first) = unlisted.first() {
        let count = counted(unlisted.len() as u64, "file");
        let name = joined[first].name();
        opening
            .monitor
            .warn(format!("the metadata has no row for {count}, such as {name}; its columns are NULL there"));
    }
    (joined, rows.into())
}
