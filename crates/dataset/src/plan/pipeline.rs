//! A plan made ready for one consumer: a scan, and the stages that its batches pass through.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};

use super::graph::{ColumnId, Graph, Node, Visible};
use super::operator::Derivation;
use super::unnest::ROW;
use super::{ByFile, Demand, Hidden, Operator, Pick, Plan, RoutingColumns, ScanRequest, Stage, pushdown};
use crate::source::{Hints, Table};
use crate::store::total_size;
use crate::{Error, RecordKind, Result};

/// What an executor runs.
#[derive(Debug, Clone)]
pub struct Pipeline {
    pub(crate) plan: Plan,
    pub(crate) demand: Demand,
    /// The plan's table, with no more members in its structs than are used.
    pub(crate) table: Arc<Table>,
    /// The files that are read, in order.
    pub(crate) files: Vec<usize>,
    pub(crate) request: ScanRequest,
    pub(crate) stages: Vec<Stage>,
    pub(crate) schema: SchemaRef,
}

/// Which of a plan's operators a pipeline has.
#[derive(Clone, Copy, PartialEq)]
enum Coverage {
    All,
    /// Those before the first that numbers the rows.
    UntilNumbering,
    /// Those that make columns, for rows that have been chosen already.
    OnlyColumns,
}

impl Pipeline {
    /// Reads nothing.
    pub fn new(plan: &Plan, demand: Demand) -> Result<Self> {
        Self::lower(plan, demand, Coverage::All).map(Self::with_prefetch)
    }

    /// Gives no columns of the rows that the plan's first sample, limit or shuffle sees.
    pub(crate) fn for_counting(plan: &Plan) -> Result<Self> {
        Self::lower(plan, Demand::default(), Coverage::UntilNumbering).map(Self::with_prefetch)
    }

    /// Makes the columns of records that its consumer has chosen and fetched. It has no stage that leaves out a row.
    pub(crate) fn for_chosen_rows(plan: &Plan, demand: Demand) -> Result<Self> {
        Self::lower(plan, demand, Coverage::OnlyColumns)
    }

    /// The same files for a consumer that has come to want less. What is fetched ahead and what is counted stays shared.
    pub fn refined(&self, demand: Demand) -> Result<Self> {
        let mut refined = Self::lower(&self.plan, demand, Coverage::All)?;
        refined.request.prefetch = self.request.prefetch.clone();
        refined.request.first_rows = Arc::clone(&self.request.first_rows);
        Ok(refined)
    }

    /// This pipeline for only some of its files. Nothing of the others is fetched.
    pub(crate) fn of_files(&self, files: Vec<usize>) -> Self {
        Self { files, ..self.clone() }.with_prefetch()
    }

    fn with_prefetch(mut self) -> Self {
        self.request.prefetch = self.request.prefetch_of(&self.table, &self.files);
        self
    }

    /// This pipeline as far as it works on each file apart.
    pub(crate) fn without_numbering(mut self) -> Self {
        self.schema = self.schema_by_file();
        self.stages.truncate(self.split_stages().0.len());
        self
    }

    /// The positions among the table's files of those that are read, in order.
    pub fn files(&self) -> &[usize] {
        &self.files
    }

    /// What it was made of.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// What its consumer has asked for.
    pub fn demand(&self) -> &Demand {
        &self.demand
    }

    /// That of the batches which the consumer gets.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The stored size of the files that are read.
    pub fn stored_bytes(&self) -> u64 {
        total_size(self.files.iter().map(|&file| &self.table.files[file]))
    }

    /// About how much memory the decoded columns of one record take.
    pub fn bytes_per_row(&self) -> u64 {
        self.table.bytes_per_row(&self.request.columns)
    }

    /// The first stages, which can work on each file apart, and the rest.
    pub(crate) fn split_stages(&self) -> (&[Stage], &[Stage]) {
        let first = self.stages.iter().position(|stage| stage.operator.numbers_rows());
        self.stages.split_at(first.unwrap_or(self.stages.len()))
    }

    /// The schema of the batches after the stages that can work on each file apart.
    pub(crate) fn schema_by_file(&self) -> SchemaRef {
        match self.split_stages().0.last() {
            Some(stage) => Arc::clone(&stage.schema),
            None => Arc::new(Schema::new(self.request.fields(&self.table))),
        }
    }

    /// Whether only reading the records shows which of them become rows.
    pub(crate) fn chooses_by_content(&self) -> bool {
        let reads_to_choose = |stage: &Stage| !stage.operator.keeps_rows() && !stage.operator.numbers_rows();
        self.request.screens()
            || self.table.options.skips_records()
            || self.stages.iter().any(reads_to_choose)
    }

    /// The most rows that a pick or a shuffle leaves, if one says.
    pub(crate) fn most_picked_rows(&self) -> Option<u64> {
        let most = |stage: &Stage| match &stage.operator {
            Operator::Pick(Pick::Numbers(numbers)) => Some(numbers.count()),
            Operator::Pick(Pick::Sample { sample, .. }) => sample.exact_rows(),
            Operator::Shuffle { limit, .. } => *limit,
            _ => None,
        };
        self.stages.iter().filter_map(most).min()
    }

    /// Whether its scan wants every record of its files, as that of a shard does not.
    pub fn reads_whole_files(&self) -> bool {
        self.request.shares.is_none()
    }

    /// Whether it reads all of all its files, and needs nothing that only this process knows of them.
    pub(crate) fn is_worth_distributing(&self) -> bool {
        let ends_early = self.request.limit.is_some()
            || matches!(self.split_stages().1.first(), Some(Stage { operator: Operator::Limit(_), .. }));
        !ends_early && self.reads_whole_files() && !self.request.reads(Hidden::File)
    }

    /// The name of a column that it gives or computes with, and whose values in one file depend on the other files.
    pub(crate) fn column_across_files(&self) -> Result<Option<String>> {
        let mut graph = Graph::clone(&self.plan.graph);
        let outputs = demanded_columns(&mut graph, &self.demand)?;
        let mut used: Vec<_> = outputs.iter().map(|column| column.id).collect();
        pushdown::drop_unused(&mut graph.nodes, &used);
        for node in &graph.nodes {
            // Setting a member takes the row's number only to name it in an error.
            let sets_member = matches!(node.operator, Operator::Derive(Derivation::WithMember(_)));
            used.extend(node.inputs.iter().take(if sets_member { 2 } else { usize::MAX }));
        }
        let table = &self.plan.table;
        let name_of = |id: ColumnId| match id {
            ColumnId::Hidden(Hidden::Row) => {
                let output = outputs.iter().find(|column| column.id == id);
                Some(output.map_or(ROW, |column| column.field.name().as_str()).to_owned())
            }
            ColumnId::Table(column) if table.source.depends_on_later_files(column) => {
                Some(table.schema.field(column).name().clone())
            }
            _ => None,
        };
        Ok(used.into_iter().find_map(name_of))
    }

    fn lower(plan: &Plan, demand: Demand, extent: Coverage) -> Result<Self> {
        let mut graph = Graph::clone(&plan.graph);
        let outputs = demanded_columns(&mut graph, &demand)?;
        let output_ids: Vec<_> = outputs.iter().map(|column| column.id).collect();
        let mut nodes = std::mem::take(&mut graph.nodes);
        let mut request = ScanRequest {
            wants_new_features: demand.wants_new_features || graph.depends_on_new_features,
            batch_size: demand.batch_size,
            ..ScanRequest::default()
        };

        let mut files = Vec::new();
        if extent == Coverage::OnlyColumns {
            nodes.retain(|node| matches!(node.operator, Operator::Derive(_) | Operator::Unnest(_)));
        } else {
            files = pushdown::choose_files(&mut nodes, &plan.table, &mut request)?;
        }
        if extent == Coverage::UntilNumbering {
            nodes.truncate(nodes.iter().position(|node| node.operator.numbers_rows()).unwrap_or(nodes.len()));
        }
        request.hints = pushdown::hints_for_scan(&nodes);
        if plan.properties().by_file == ByFile::Independently {
            request.hints.extend(about_table_columns(&demand.hints, &graph));
            request.changing_hints = about_table_columns(&demand.changing_hints, &graph);
        }
        let may_pass: HashSet<_> = plan.table.prune(&request.hints).into_iter().collect();
        files.retain(|file| may_pass.contains(file));

        pushdown::drop_unused(&mut nodes, &output_ids);
        let members = pushdown::used_members(&graph, &nodes, &output_ids);
        let table =
            members.and_then(|members| plan.table.narrowed(&members)).unwrap_or(Arc::clone(&plan.table));
        pushdown::push_into_scan(&mut nodes, &mut request);
        pushdown::lighten_shuffles(&mut nodes);
        if nodes.iter().all(|node| node.operator.keeps_rows()) {
            request.limit = request.limit.into_iter().chain(demand.limit).min();
        }

        let scanned = scanned_columns(&nodes, &output_ids, &mut request);
        let copies_events =
            request.reads(Hidden::Payload) && table.source.record_kind() == Some(RecordKind::Event);
        // Only the scan can leave out some of a log's events.
        if copies_events && !nodes.is_empty() {
            return Err(Error::of_parted_events());
        }
        let schema = schema_of(&outputs);
        let stages =
            stages(nodes, scanned.into_iter().zip(request.fields(&table)).collect(), &output_ids, &schema)?;
        Ok(Self { plan: plan.clone(), demand, table, files, request, stages, schema })
    }
}

/// The stages that add the `routing` columns to batches of `schema`, which come from no table.
pub(crate) fn routing_stages(schema: &SchemaRef, routing: RoutingColumns) -> Result<Vec<Stage>> {
    let count = schema.fields().len();
    let mut graph = Graph::new(schema, count);
    let outputs =
        demanded_columns(&mut graph, &Demand { routing, ..Demand::of_columns((0..count).collect()) })?;
    if outputs.len() == count {
        return Ok(Vec::new());
    }
    let output_ids: Vec<_> = outputs.iter().map(|column| column.id).collect();
    let given = (0..count).map(ColumnId::Table).zip(schema.fields().iter().cloned()).collect();
    stages(graph.nodes, given, &output_ids, &schema_of(&outputs))
}

fn schema_of(columns: &[Visible]) -> SchemaRef {
    Arc::new(Schema::new(columns.iter().map(|column| Arc::clone(&column.field)).collect::<Vec<_>>()))
}

/// The columns of the consumer's batches. Those that no step makes are added to `graph`.
fn demanded_columns(graph: &mut Graph, demand: &Demand) -> Result<Vec<Visible>> {
    let mut columns: Vec<_> =
        demand.columns.iter().map(|&column| graph.scope().columns[column].clone()).collect();
    let mut unnamed: Vec<_> = demand.hidden.iter().copied().map(ColumnId::Hidden).collect();
    if demand.item_positions {
        unnamed.extend(&graph.item_positions);
    }
    columns.extend(unnamed.into_iter().map(|id| Visible { id, field: graph.field(id), is_selected: false }));
    if let Some(key) = &demand.routing.split {
        columns.push(graph.split_hash(key)?);
    }
    columns.extend(graph.routing_columns(&demand.routing.keys)?);
    Ok(columns)
}

fn about_table_columns(hints: &Hints, graph: &Graph) -> Hints {
    hints
        .iter()
        .filter(|hint| hint.columns().iter().all(|name| graph.is_table_column(name)))
        .cloned()
        .collect()
}

/// Has `request` read what `nodes` and the consumer need of the table, and returns the columns of its batches.
fn scanned_columns(nodes: &[Node], outputs: &[ColumnId], request: &mut ScanRequest) -> Vec<ColumnId> {
    let mut seen = HashSet::new();
    let needed = outputs.iter().chain(nodes.iter().flat_map(|node| &node.inputs));
    for &id in needed.filter(|&&id| seen.insert(id)) {
        match id {
            ColumnId::Table(column) => request.columns.push(column),
            ColumnId::Hidden(hidden) => request.hidden.push(hidden),
            ColumnId::Made(_) => {}
        }
    }
    let columns = request.columns.iter().copied().map(ColumnId::Table);
    columns.chain(request.hidden.iter().copied().map(ColumnId::Hidden)).collect()
}

/// Gives `nodes` the positions of their columns, in batches that start out as `live`. No column is kept past its last use.
fn stages(
    nodes: Vec<Node>,
    mut live: Vec<(ColumnId, FieldRef)>,
    outputs: &[ColumnId],
    schema: &SchemaRef,
) -> Result<Vec<Stage>> {
    let mut last_use = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        last_use.extend(node.inputs.iter().map(|&id| (id, position)));
    }
    last_use.extend(outputs.iter().map(|&id| (id, nodes.len())));
    let positions_of = |ids: &[ColumnId], live: &[(ColumnId, FieldRef)]| -> Vec<usize> {
        let positions: HashMap<_, _> = live.iter().map(|(id, _)| *id).zip(0..).collect();
        ids.iter().map(|id| positions[id]).collect()
    };

    let mut stages = Vec::new();
    for (position, Node { operator, inputs, outputs }) in nodes.into_iter().enumerate() {
        let inputs = positions_of(&inputs, &live);
        let input_fields: Vec<_> = inputs.iter().map(|&input| Arc::clone(&live[input].1)).collect();
        let is_used_later =
            |&column: &usize| last_use.get(&live[column].0).is_some_and(|&last| last > position);
        let kept: Vec<_> = (0..live.len()).filter(is_used_later).collect();
        live = kept.iter().map(|&column| live[column].clone()).collect();
        live.extend(outputs.into_iter().zip(operator.fields(&input_fields)?));
        let fields: Vec<_> = live.iter().map(|(_, field)| Arc::clone(field)).collect();
        stages.push(Stage { operator, inputs, kept, schema: Arc::new(Schema::new(fields)) });
    }
    let kept = positions_of(outputs, &live);
    let is_as_wanted =
        kept.iter().copied().eq(0..live.len()) && live.iter().map(|(_, field)| field).eq(schema.fields());
    if !is_as_wanted {
        stages.push(Stage {
            operator: Operator::Project,
            inputs: Vec::new(),
            kept,
            schema: Arc::clone(schema),
        });
    }
    Ok(stages)
}

impl Error {
    /// An event may be several rows, and may depend on the events before it.
    pub(crate) fn of_parted_events() -> Self {
        Self::usage(
            "the events of a log are not taken apart by number, by chance, or into splits or partitions",
        )
        .with_hint("a table of their rows can be; `--record raw` takes the events as mere records")
    }
}
