//! The hyperparameters of runs, as a table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Float64Array, LargeStringArray, RecordBatch};
use prost::Message;
use prost_reflect::prost_types::{self, value::Kind};
use serde_json::Value;

use super::parse::{HPARAMS, members};
use super::{Event, Invalid};
use crate::{Error, MAX_FEATURES};

const SESSION_START_INFO: u32 = 3;
const SESSION_END_INFO: u32 = 4;

type Values = BTreeMap<String, Kind>;

/// What a run has said of its hyperparameters.
#[derive(Debug, Clone, Default)]
pub struct HParams {
    /// The first that were written, which are those that TensorBoard shows.
    values: Option<Values>,
    has_changed: bool,
    has_ended: bool,
    /// Whether it has logged anything but hyperparameters.
    has_points: bool,
    /// Whether it did so before its session ended, as a run that trains does.
    has_trained: bool,
}

impl HParams {
    /// Takes the run's next record.
    pub fn observe(&mut self, payload: &[u8]) -> Result<(), Invalid> {
        for point in Event::parse(payload)?.points() {
            if point.plugin() == Some(HPARAMS) {
                members(point.plugin_content, SESSION_START_INFO).try_for_each(|start| self.start(start))?;
                self.has_ended |= members(point.plugin_content, SESSION_END_INFO).next().is_some();
            } else {
                self.has_points = true;
                self.has_trained |= !self.has_ended;
            }
        }
        Ok(())
    }

    fn start(&mut self, session_start_info: &[u8]) -> Result<(), Invalid> {
        // Its first field is that of a `Struct`, and the others are passed over.
        let found = prost_types::Struct::decode(session_start_info)
            .map_err(|error| Invalid(format!("its hyperparameters do not parse: {error}")))?;
        let values = found.fields.into_iter().filter_map(|(name, value)| Some((name, value.kind?)));
        let values = values.filter(|(_, kind)| !matches!(kind, Kind::NullValue(_))).collect();
        match &self.values {
            Some(first) => self.has_changed |= !are_equal(first, &values),
            None => self.values = Some(values),
        }
        Ok(())
    }
}

fn are_equal(one: &Values, other: &Values) -> bool {
    // As text, NaN equals itself.
    format!("{one:?}") == format!("{other:?}")
}

/// The folders that hold `run`, the nearest first.
fn folders_above(run: &str) -> impl Iterator<Item = &str> {
    run.rmatch_indices('/').map(|(end, _)| &run[..end]).chain((run != ".").then_some("."))
}

/// The hyperparameters that runs with none of their own have put in a subfolder, as PyTorch's
/// `add_hparams` does. Such a folder has no runs below it, and logs nothing before its session ends.
fn from_subfolders<'a>(
    runs: &'a BTreeMap<String, HParams>,
    warnings: &mut Vec<String>,
) -> BTreeMap<&'a str, &'a Values> {
    let parent = |run: &'a str| folders_above(run).find(|folder| runs.contains_key(*folder));
    let parents: BTreeSet<_> = runs.keys().filter_map(|run| parent(run)).collect();
    let mut offers = BTreeMap::<_, Vec<_>>::new();
    for (run, own) in runs.iter().filter(|(run, own)| !own.has_trained && !parents.contains(run.as_str())) {
        if let Some((parent, values)) = parent(run).zip(own.values.as_ref())
            && runs[parent].values.is_none()
        {
            offers.entry(parent).or_default().push(values);
        }
    }
    let mut taken = BTreeMap::new();
    for (run, sets) in offers {
        if sets.iter().all(|set| are_equal(set, sets[0])) {
            taken.insert(run, sets[0]);
        } else if runs[run].has_points {
            warnings.push(format!(
                "the subfolders of the run {run:?} have different hyperparameters, so it takes none of theirs"
            ));
        }
    }
    taken
}

/// A row for each run that has hyperparameters, or takes them from another. Also gives warnings.
pub fn hparams_table(runs: &BTreeMap<String, HParams>) -> Result<(RecordBatch, Vec<String>), Error> {
    let changed = runs.iter().filter(|(_, own)| own.has_changed).map(|(run, _)| {
        format!("the run {run:?} has written other hyperparameters later; as in TensorBoard, its first count")
    });
    let mut warnings: Vec<_> = changed.collect();
    let from_subfolders = from_subfolders(runs, &mut warnings);
    let values_of = |run: &str| runs.get(run)?.values.as_ref().or_else(|| from_subfolders.get(run).copied());
    let rows: Vec<_> = runs
        .iter()
        // A run with no points has nothing to join, and its row would repeat that of its subfolder.
        .filter(|(run, own)| own.has_points || !from_subfolders.contains_key(run.as_str()))
        .filter_map(|(run, _)| {
            Some((run, values_of(run).or_else(|| folders_above(run).find_map(values_of))?))
        })
        .collect();
    let names: BTreeSet<_> = rows.iter().flat_map(|(_, values)| values.keys()).collect();
    if names.len() > MAX_FEATURES {
        return Err(Error::TooManyFeatures);
    }
    let mut run = "run".to_owned();
    while names.contains(&run) {
        run.push('_');
    }
    let mut columns: Vec<(_, ArrayRef, _)> =
        vec![(&run, Arc::new(LargeStringArray::from_iter_values(rows.iter().map(|(run, _)| run))), true)];
    for name in names {
        let values: Vec<_> = rows.iter().map(|(_, values)| values.get(name)).collect();
        let mut kinds = values.iter().flatten().map(|kind| std::mem::discriminant(*kind));
        if kinds.next().is_some_and(|first| kinds.any(|other| other != first)) {
            warnings.push(format!("the hyperparameter {name:?} has values of several types, so it is text"));
        }
        columns.push((name, column(&values), true));
    }
    Ok((RecordBatch::try_from_iter_with_nullable(columns)?, warnings))
}

fn column(values: &[Option<&Kind>]) -> ArrayRef {
    fn all<T, A: FromIterator<Option<T>>>(values: &[Option<&Kind>], of: fn(&Kind) -> Option<T>) -> Option<A> {
        values.iter().map(|value| value.map_or(Some(None), |kind| of(kind).map(Some))).collect()
    }
    let number = |kind: &Kind| if let Kind::NumberValue(number) = kind { Some(*number) } else { None };
    let flag = |kind: &Kind| if let Kind::BoolValue(flag) = kind { Some(*flag) } else { None };
    if let Some(numbers) = all::<_, Float64Array>(values, number) {
        return Arc::new(numbers);
    }
    if let Some(flags) = all::<_, BooleanArray>(values, flag) {
        return Arc::new(flags);
    }
    let text = |kind: &Kind| match kind {
        Kind::StringValue(text) => text.clone(),
        Kind::NumberValue(number) => number.to_string(),
        other => to_json(Some(other)).to_string(),
    };
    Arc::new(values.iter().map(|value| value.map(text)).collect::<LargeStringArray>())
}

fn to_json(kind: Option<&Kind>) -> Value {
    match kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::NumberValue(number)) if !number.is_finite() => number.to_string().into(),
        Some(Kind::NumberValue(number)) => (*number).into(),
        Some(Kind::StringValue(text)) => text.as_str().into(),
        Some(Kind::BoolValue(flag)) => (*flag).into(),
        Some(Kind::ListValue(list)) => list.values.iter().map(|item| to_json(item.kind.as_ref())).collect(),
        Some(Kind::StructValue(members)) => members
            .fields
            .iter()
            .map(|(name, member)| (name.as_str(), to_json(member.kind.as_ref())))
            .collect(),
    }
}
