//! An output whose parts fit together: a layout, a router and a description.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tfarrow_bridge::{Codec, Format, RecordKind, WriteOptions};

use super::shard_marks::ShardMark;
use super::{Output, Splits, names};
use crate::find::{ShardSpec, is_description};
use crate::plan::{ByFile, Properties, RoutingColumns, SplitKey};
use crate::store::Place;
use crate::{Error, Plan, ReadOptions, Result};

/// An [`Output`] that makes sense. Nothing in it depends on the rows.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub(crate) place: Place,
    pub(crate) layout: Layout,
    pub(crate) router: Router,
    pub(crate) description: Description,
    pub(crate) files: FileFormat,
    /// Where the schema of the records goes.
    pub(super) schema_file: Option<Place>,
    pub(super) overwrite: bool,
    pub(super) shard: ShardMark,
}

/// Which files the rows become.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Layout {
    Stdout,
    /// A device or a named pipe, which cannot be staged.
    Device,
    File,
    Shards(ShardSpec),
    /// A file for each input file where the plan allows that, and otherwise one file.
    Folder,
    /// A file for each input file that has none yet.
    MissingFiles,
    /// A file for each value of a column.
    Values {
        column: String,
    },
}

/// Which folder each row goes to. Each of those has the layout.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Router {
    pub(crate) splits: Option<(Splits, SplitKey)>,
    pub(crate) partition_by: Vec<String>,
}

/// The metadata that makes the files a data set of another program.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Description {
    /// None, but for that of a TFDS folder whose records are copied.
    None,
    HuggingFace,
    Tfds,
}

/// How each file is encoded.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FileFormat {
    pub(crate) format: Format,
    /// The container in which TFDS gets every shard once more.
    pub(super) second_format: Option<Format>,
    pub(crate) options: WriteOptions,
    pub(super) has_index: bool,
    /// Whether the kind of record is the session's, which may be meant for reading alone.
    pub(super) shares_record_option: bool,
    /// Whether the file for an input file of records has that file's name and compression.
    pub(super) keeps_names: bool,
}

impl Output {
    /// Refuses parts that do not fit together. Shared with `tfarrow-sql`; not a stable interface.
    #[doc(hidden)]
    pub fn resolve(&self, read: &ReadOptions) -> Result<Target> {
        // Every field is named, so that a new one does not compile until it has its place in the target.
        let Self {
            path,
            format,
            fallback_format: _,
            overwrite,
            options: _,
            index: _,
            write_schema,
            extract: _,
            container: _,
            splits,
            by,
            seed,
            partition_by,
            skip_existing: _,
        } = self;
        let place = Place::parse_output(path, read)?;
        let layout = self.layout(&place)?;
        if splits.is_none() && !by.is_empty() {
            return Err(Error::usage("`--by` says what `--splits` goes by, and there are no splits"));
        }
        let splits = splits
            .clone()
            .map(|splits| (splits, SplitKey { by: by.clone(), seed: *seed, inferred_text: Vec::new() }));
        let description = match format {
            Some(Format::HuggingFace) => Description::HuggingFace,
            Some(Format::Tfds) => Description::Tfds,
            _ => Description::None,
        };
        let target = Target {
            files: self.file_format(&place, &layout, read)?,
            place,
            layout,
            router: Router { splits, partition_by: partition_by.clone() },
            description,
            schema_file: write_schema.as_ref().map(|path| Place::parse_output(path, read)).transpose()?,
            overwrite: *overwrite,
            shard: ShardMark::WHOLE,
        };
        target.misfit().map_or(Ok(target), |why| Err(Error::usage(why)))
    }

    fn layout(&self, place: &Place) -> Result<Layout> {
        let local = place.store.is_none().then(|| place.path.metadata().ok()).flatten();
        let is_folder_anyway = matches!(self.format, Some(Format::HuggingFace | Format::Tfds))
            || (!self.partition_by.is_empty() && place.path.extension().is_none());
        let by_name = match (local, ShardSpec::parse(&place.path)) {
            _ if self.path == Path::new("-") => Layout::Stdout,
            _ if self.path.to_string_lossy().ends_with(std::path::is_separator) => Layout::Folder,
            (Some(found), _) if found.is_dir() => Layout::Folder,
            (None, None) if is_folder_anyway => Layout::Folder,
            (Some(found), _) if !found.is_file() => Layout::Device,
            (_, Some(series)) => Layout::Shards(series),
            _ => Layout::File,
        };
        match (by_name, &self.extract, self.skip_existing) {
            (by_name, None, false) => Ok(by_name),
            (Layout::Folder, None, true) => Ok(Layout::MissingFiles),
            (_, _, true) => Err(Target::refuse_to_skip()),
            (_, Some(_), _) if self.format.is_some() || self.options.compression.is_some() => {
                Err(Error::usage("extracted values are written as they are, with no format or compression"))
            }
            (Layout::Folder, Some(column), _) => Ok(Layout::Values { column: column.clone() }),
            (_, Some(_), _) => Err(Error::usage("values are extracted to a folder; end it in /")),
        }
    }

    fn file_format(&self, place: &Place, layout: &Layout, read: &ReadOptions) -> Result<FileFormat> {
        let (named_format, named_codec) = names::format_of(&place.path);
        let format = match (layout, self.format) {
            (Layout::Stdout | Layout::Device, Some(Format::Arrow)) => Some(Format::ArrowStream),
            (_, Some(format)) => Some(format),
            (Layout::Values { .. }, None) => Some(Format::Parquet),
            (Layout::Folder | Layout::MissingFiles, None) => self.fallback_format.or(Some(Format::Parquet)),
            (_, None) => named_format.or(self.fallback_format.filter(|_| names::says_nothing(&place.path))),
        };
        let format = format.ok_or_else(|| {
            place.fault(Error::usage("the name does not say which format to write")).with_hint(
                "end it in .parquet, .arrow, .csv, .jsonl, .tfrecord or .array_record, or in / for a folder, or give \
                 `--format`",
            )
        })?;
        let is_for_tfds = format == Format::Tfds;
        let second_format = (is_for_tfds && self.container.is_none()).then_some(Format::ArrayRecord);
        let format = self.container_for(format)?;
        let mut options = self.options.clone();
        let shares_record_option =
            options.record == RecordKind::Auto && read.record != RecordKind::Auto && !is_for_tfds;
        if format == Format::TfRecord && !layout.is_folder() {
            options.compression = options.compression.or(named_codec);
        }
        if format.holds_records() {
            options.types = read.types.clone().into_iter().chain(options.types).collect();
            options.record = if shares_record_option { read.record } else { options.record };
        }
        if !layout.is_folder() && names::promises_missing_compression(&place.path, format, &options) {
            let error = Error::usage("the name stands for a compression that this output cannot have");
            return Err(place.fault(error).with_hint("write to `-o -` and pipe that to a compressor"));
        }
        options.check(second_format.unwrap_or(format)).map_err(|error| Error::usage(error.to_string()))?;
        let format = if format == Format::HuggingFace { Format::Parquet } else { format };
        let keeps_names = format == Format::TfRecord && options.compression.is_none() && !self.index;
        Ok(FileFormat {
            format,
            second_format,
            options,
            has_index: self.index,
            shares_record_option,
            keeps_names,
        })
    }

    /// `format`, or for TFDS that of its shards.
    fn container_for(&self, format: Format) -> Result<Format> {
        let compresses_tfrecord = match self.options.compression {
            None | Some(Codec::None) => false,
            Some(Codec::Gzip | Codec::Zlib) => self.container != Some(Format::ArrayRecord),
            Some(_) => self.container == Some(Format::TfRecord),
        };
        match (format, self.container) {
            (Format::Tfds, _) if compresses_tfrecord => {
                Err(Error::usage("TensorFlow Datasets reads no compressed TFRecord")
                    .with_hint("`--container array_record` with `--compression zstd` writes shards that are compressed inside"))
            }
            (Format::Tfds, None) => Ok(Format::TfRecord),
            (Format::Tfds, Some(container)) if container.holds_records() => Ok(container),
            (Format::Tfds, Some(_)) => Err(Error::usage("the container of TFDS is tfrecord or array_record")),
            (_, Some(_)) => Err(Error::usage("`--container` is for `--format tfds`")),
            (_, None) => Ok(format),
        }
    }
}

impl Layout {
    pub(crate) fn is_folder(&self) -> bool {
        matches!(self, Self::Folder | Self::MissingFiles | Self::Values { .. })
    }

    pub(crate) fn is_stream(&self) -> bool {
        matches!(self, Self::Stdout | Self::Device)
    }
}

const NO_FILE_FOR_EACH_INPUT: &str = "`--skip-existing` needs a file for each input file: `convert` to a folder, \
    with no extracted values, Hugging Face card, TFDS metadata, shard, limit, sample, shuffle or chosen rows";

impl Target {
    /// Why its parts make no sense together, if they do not.
    fn misfit(&self) -> Option<&'static str> {
        let Self { layout, router, files, .. } = self;
        let WriteOptions { types, feature_lists, record, compression, .. } = &files.options;
        let shapes_records = files.has_index
            || self.schema_file.is_some()
            || !feature_lists.is_empty()
            || *record != RecordKind::Auto;
        let is_for_records = shapes_records || !types.is_empty();
        let is_for_tfds = self.description == Description::Tfds;
        let has_no_folders = layout.is_stream() || matches!(layout, Layout::Values { .. });
        let is_partitioned = !router.partition_by.is_empty();
        let misfits = [
            (
                is_for_records && !files.format.holds_records(),
                "an index, a written schema, feature lists, stored types and a kind of record are for TFRecord output",
            ),
            (
                files.has_index && files.format == Format::ArrayRecord,
                "an ArrayRecord file has its index inside",
            ),
            (
                router.splits.is_some() && has_no_folders,
                "splits are folders of tables or records, and this output is not one",
            ),
            (
                matches!(layout, Layout::MissingFiles) && self.description != Description::None,
                NO_FILE_FOR_EACH_INPUT,
            ),
            (
                self.description == Description::HuggingFace && (!layout.is_folder() || is_partitioned),
                "a Hugging Face data set is a folder with its own names in it, and with no partitions",
            ),
            (
                is_for_tfds && (!layout.is_folder() || is_partitioned),
                "a TFDS data set is a folder with its own names in it, and with no partitions",
            ),
            (
                is_for_tfds && shapes_records,
                "a TFDS folder describes its records itself, and has no index, written schema, feature lists or other kind of record",
            ),
            (
                is_partitioned && has_no_folders,
                "partitions are folders of tables or records, and this output is not one",
            ),
            (
                files.has_index && compression.is_some_and(|codec| codec != Codec::None),
                "no reader can seek in a compressed file, so it has no index",
            ),
            (
                files.has_index && layout.is_stream(),
                "an index goes beside a file, and this output is not one",
            ),
        ];
        misfits.into_iter().find_map(|(is_misfit, why)| is_misfit.then_some(why))
    }

    pub(crate) fn refuse_to_skip() -> Error {
        Error::usage(NO_FILE_FOR_EACH_INPUT)
    }

    /// Refuses a plan whose rows it cannot take.
    pub(crate) fn check_plan(&self, plan: &Properties) -> Result<()> {
        // Which rows a shard has of one file depends on all the others.
        let is_file_by_file = plan.by_file == ByFile::Independently && plan.shards.is_empty();
        if matches!(self.layout, Layout::MissingFiles) && !is_file_by_file {
            return Err(Self::refuse_to_skip());
        }
        Ok(())
    }

    /// Refuses to take rows that come from no files, such as those of a query.
    pub fn check_for_stream(&self) -> Result<()> {
        if matches!(self.layout, Layout::MissingFiles) { Err(Self::refuse_to_skip()) } else { Ok(()) }
    }

    /// Whether its files hold records, so that types can be for them as well as for the inputs.
    pub fn holds_records(&self) -> bool {
        self.files.format.holds_records()
    }

    /// Whether a file is named as its files or their indexes are, in any compression.
    pub(crate) fn may_have_written(&self, file: &Path) -> bool {
        let records = super::index::records_of(file);
        names::is_of_format(records.as_deref().unwrap_or(file), self.files.format)
            || (self.files.keeps_names && names::suits_records(file))
            || (self.is_for_tfds() && file.file_name().is_some_and(|name| is_description(name.as_ref())))
    }

    /// Whether a file of this name may have rows in its format. Copied records keep any name that their input had.
    pub(super) fn may_have_rows(&self, file: &Path) -> bool {
        names::is_of_format(file, self.files.format)
            || (self.files.format == Format::TfRecord && names::suits_records(file))
    }

    /// This target, for a plan that may make other records than it reads.
    pub(crate) fn for_records_of(mut self, plan: &Properties) -> Self {
        self.files.keeps_names &= plan.keeps_records && !self.is_grouped();
        self
    }

    /// The name of the output for the input `source`. Unless it is known that records are copied, a name is kept only
    /// if it says that its file has records.
    pub(super) fn name_for_input(&self, source: &Path, is_copied: bool) -> PathBuf {
        if self.files.keeps_names
            && names::suits_records(source)
            && (is_copied || names::is_for_records(source))
        {
            return source.to_owned();
        }
        names::for_input(source, self.files.format, self.files.options.compression)
    }

    /// Whether it is a folder for TensorFlow Datasets.
    pub(crate) fn is_for_tfds(&self) -> bool {
        self.description == Description::Tfds
    }

    /// Whether all rows are grouped before any is written, which only one process can do.
    pub(crate) fn is_grouped(&self) -> bool {
        self.description != Description::None || !self.router.partition_by.is_empty()
    }

    /// What it needs of each row besides the columns that are written. The rows are from `plans`, and may have
    /// a column that says their split.
    pub(crate) fn routing_columns(&self, split_column: Option<&str>, plans: &[Plan]) -> RoutingColumns {
        let split = self.router.splits.as_ref().map(|(_, key)| SplitKey {
            inferred_text: plans.iter().flat_map(|plan| plan.table().inferred_text()).collect(),
            ..key.clone()
        });
        let keys = match (&self.layout, self.description) {
            (Layout::Values { column }, _) => vec![column.clone()],
            (_, Description::HuggingFace | Description::Tfds) if split.is_none() => {
                Vec::from_iter(split_column.map(str::to_owned))
            }
            _ => self.router.partition_by.clone(),
        };
        RoutingColumns { split, keys }
    }

    /// The folder of each split, or else one empty path.
    pub(super) fn split_folders(&self) -> Vec<PathBuf> {
        self.router.splits.as_ref().map_or(vec![PathBuf::new()], |(splits, _)| splits.folders().collect())
    }
}
