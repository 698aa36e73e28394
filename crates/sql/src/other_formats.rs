//! Parquet and Arrow inputs: DataFusion's readers over our list of files.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::arrow::ArrowFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::file_scan_config::FileScanConfigBuilder;
use datafusion_datasource::{PartitionedFile, TableSchema};
use object_store::local::LocalFileSystem;
use object_store::{ObjectMeta, ObjectStore};
use tfarrow_bridge::Format;

use crate::files::{InputFile, Source, block_on};
use crate::source::file_groups;
use crate::table::Table;
use crate::{Error, Monitor, Result};

/// A guess at the size of a binary or nested value, which no header tells.
const LARGE_VALUE: u64 = 16 << 10;

#[derive(Debug, Clone)]
pub(crate) struct OtherFormat {
    pub(crate) schema: SchemaRef,
    pub(crate) format: Format,
    reader: Arc<dyn FileFormat>,
    store: Arc<dyn ObjectStore>,
    objects: Vec<ObjectMeta>,
}

impl OtherFormat {
    pub(crate) fn open(format: Format, files: &[Arc<InputFile>], monitor: &Monitor) -> Result<Self> {
        let table = Self::with_schema(format, files, Schema::empty().into())?;
        let inference = (Arc::clone(&table.reader), Arc::clone(&table.store), table.objects.clone());
        let infer = async move {
            let (reader, store, objects) = inference;
            reader.infer_schema(&SessionStateBuilder::new().build(), &store, &objects).await
        };
        let name = files.first().map(|file| file.name().to_string()).unwrap_or_default();
        let name = if files.len() > 1 { format!("{name} or a file beside it") } else { name };
        let schema = block_on(infer, monitor).map_err(|error| error.in_file(&name))?;
        Ok(Self { schema, ..table })
    }

    pub(crate) fn with_schema(format: Format, files: &[Arc<InputFile>], schema: SchemaRef) -> Result<Self> {
        let reader: Arc<dyn FileFormat> = match format {
            Format::Parquet => Arc::new(ParquetFormat::new().with_force_view_types(false)),
            _ => Arc::new(ArrowFormat),
        };
        let (store, objects) = locate(files)?;
        Ok(Self { schema, format, reader, store, objects })
    }

    pub(crate) fn bytes_per_row(&self, column: usize) -> u64 {
        match self.schema.field(column).data_type() {
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView => LARGE_VALUE,
            nested if nested.is_nested() => LARGE_VALUE / 16,
            _ => 16,
        }
    }

    pub(crate) async fn plan(
        &self,
        table: &Table,
        files: &[usize],
        state: &dyn Session,
        projection: Option<Vec<usize>>,
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let entry = |&file: &usize| {
            let values =
                table.partitions.columns().iter().map(|values| ScalarValue::try_from_array(values, file));
            let values = values.collect::<datafusion::common::Result<_>>()?;
            Ok(PartitionedFile::new_from_meta(self.objects[file].clone()).with_partition_values(values))
        };
        let files = files.iter().filter(|&&file| self.objects[file].size > 0);
        let files = files.map(entry).collect::<datafusion::common::Result<_>>()?;
        // Under a name of its own, the store replaces none that the session's owner has registered.
        let url = ObjectStoreUrl::parse(format!("tfarrow://table-{}", table.id))?;
        state.runtime_env().register_object_store(url.as_ref(), Arc::clone(&self.store));
        let schema = TableSchema::builder(Arc::clone(&self.schema))
            .with_table_partition_cols(table.partitions.schema_ref().fields().clone())
            .build();
        let config = FileScanConfigBuilder::new(url, self.reader.file_source(schema))
            .with_file_groups(file_groups(files, state, limit))
            .with_projection_indices(projection)?
            .with_limit(limit);
        self.reader.create_physical_plan(state, config.build()).await
    }
}

/// The one store that holds `files`, and their entries in it.
fn locate(files: &[Arc<InputFile>]) -> Result<(Arc<dyn ObjectStore>, Vec<ObjectMeta>)> {
    let store_of = |file: &InputFile| match &file.source {
        Source::Remote(store, _) => Some(store.clone()),
        _ => None,
    };
    let store = files.first().and_then(|file| store_of(file));
    let entry = |file: &Arc<InputFile>| {
        if store_of(file).as_ref().map(|store| store.origin()) != store.as_ref().map(|store| store.origin()) {
            return Err(Error::usage("files of this format must all be in one place").in_file(file.name()));
        }
        if let Source::Remote(_, object) = &file.source {
            return Ok(object.clone());
        }
        let local = || {
            Ok(ObjectMeta {
                location: object_store::path::Path::from_filesystem_path(file.location())
                    .map_err(object_store::Error::from)?,
                last_modified: file.location().metadata()?.modified()?.into(),
                size: file.size,
                e_tag: None,
                version: None,
            })
        };
        local().map_err(|error: Error| error.in_file(file.name()))
    };
    let objects = files.iter().map(entry).collect::<Result<_>>()?;
    Ok((store.map_or_else(|| Arc::new(LocalFileSystem::new()) as _, |store| store.client), objects))
}
