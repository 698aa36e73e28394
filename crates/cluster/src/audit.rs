//! Finds out whether a job's rows can be trusted after the loss of an executor.
//!
//! Ballista makes up for lost tasks correctly. But a stage that has lost its input starts again from its
//! first task, while later stages keep what the first attempt gave them, and so get those rows twice.
//! It also lists the results of tasks that it has since run again.

use ballista_core::serde::protobuf::task_status::Status;
use ballista_scheduler::state::execution_graph::ExecutionGraphBox;
use ballista_scheduler::state::execution_stage::ExecutionStage;
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Audit {
    /// False while Ballista plans the job, or moves it from one list to another.
    #[prost(bool, tag = "1")]
    pub(crate) is_known: bool,
    /// Whether the job has to start again as a whole.
    #[prost(bool, tag = "2")]
    pub(crate) is_spoilt: bool,
    /// The tasks of the last stage whose results have been replaced by those of others.
    #[prost(uint32, repeated, tag = "3")]
    pub(crate) void_tasks: Vec<u32>,
}

impl Audit {
    pub(crate) fn of(job: &ExecutionGraphBox) -> Self {
        let last = job.stages().values().filter(|stage| stage.output_links().is_empty());
        let tasks = last.filter_map(ExecutionStage::task_infos).flatten();
        let void = tasks.filter(|task| !matches!(task.task_status, Status::Successful(_)));
        Self {
            is_known: true,
            is_spoilt: job.stages().values().any(is_spoilt),
            void_tasks: void.map(|task| task.task_id as u32).collect(),
        }
    }
}

/// Only a stage that reads files, for one other stage, can be tried again safely.
fn is_spoilt(stage: &ExecutionStage) -> bool {
    let (attempt, inputs) = match stage {
        ExecutionStage::UnResolved(stage) => (stage.stage_attempt_num, &stage.inputs),
        ExecutionStage::Resolved(stage) => (stage.stage_attempt_num, &stage.inputs),
        ExecutionStage::Running(stage) => (stage.stage_attempt_num, &stage.inputs),
        ExecutionStage::Successful(stage) => (stage.stage_attempt_num, &stage.inputs),
        ExecutionStage::Failed(stage) => return stage.stage_attempt_num > 0,
    };
    attempt > 0 && (!inputs.is_empty() || stage.output_links().len() > 1)
}
