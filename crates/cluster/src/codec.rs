//! Our scan in a serialized plan.

use std::sync::Arc;

use arrow::datatypes::Schema;
use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{Result, internal_datafusion_err, not_impl_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::source::DataSourceExec;
use datafusion_proto::physical_plan::from_proto::parse_protobuf_file_scan_config;
use datafusion_proto::physical_plan::to_proto::serialize_file_scan_config;
use datafusion_proto::physical_plan::{
    ComposedPhysicalExtensionCodec, PhysicalExtensionCodec, PhysicalPlanDecodeContext,
    PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::FileScanExecConf;
use prost::Message;

use crate::source::{TaskSource, Tasks};

/// For Ballista's nodes and ours.
pub(crate) fn codec() -> Arc<dyn PhysicalExtensionCodec> {
    let ballista = Arc::new(BallistaPhysicalExtensionCodec::default());
    Arc::new(ComposedPhysicalExtensionCodec::new(vec![ballista, Arc::new(ScanCodec)]))
}

#[derive(Debug)]
struct ScanCodec;

#[derive(Message)]
struct ScanNode {
    #[prost(message, required, tag = "1")]
    config: FileScanExecConf,
    #[prost(bytes, tag = "2")]
    job: Vec<u8>,
    /// One for each file of `config`, which the scheduler cuts down to what an executor is to do.
    #[prost(bytes, repeated, tag = "3")]
    tasks: Vec<Vec<u8>>,
    #[prost(bool, tag = "4")]
    whole_files: bool,
}

fn names(config: &FileScanExecConf) -> impl Iterator<Item = &String> {
    config.file_groups.iter().flat_map(|group| &group.files).map(|file| &file.path)
}

impl PhysicalExtensionCodec for ScanCodec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        buffer: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let (config, source) =
            TaskSource::of(&*node).ok_or_else(|| not_impl_datafusion_err!("{}", node.name()))?;
        let config = serialize_file_scan_config(config, self, converter)?;
        let tasks = names(&config).map(|name| source.tasks.by_name.get(name).cloned()).collect::<Option<_>>();
        let tasks = tasks.ok_or_else(|| internal_datafusion_err!("a file that is no task"))?;
        let node = ScanNode { config, job: source.tasks.job.clone(), tasks, whole_files: source.whole_files };
        buffer.extend(node.encode_to_vec());
        Ok(())
    }

    fn try_decode(
        &self,
        buffer: &[u8],
        _inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let ScanNode { config, job, tasks, whole_files } =
            ScanNode::decode(buffer).map_err(|error| internal_datafusion_err!("{error}"))?;
        let schema =
            config.schema.as_ref().ok_or_else(|| internal_datafusion_err!("a scan with no schema"))?;
        let tasks = Tasks { job, by_name: names(&config).cloned().zip(tasks).collect() };
        let mut source = TaskSource::new(Schema::try_from(schema)?.into(), tasks);
        source.whole_files = whole_files;
        let context = PhysicalPlanDecodeContext::new(context, self);
        let config = parse_protobuf_file_scan_config(&config, &context, converter, Arc::new(source))?;
        Ok(DataSourceExec::from_data_source(config))
    }
}
