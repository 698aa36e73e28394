//! Finds the kind of the records, and the columns that hold them.

use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tfarrow_core::{ExampleView, Malformed, RecordReader};

use crate::column::{EXAMPLES, FEATURE_LIST};
use crate::events::Event;
use crate::kinds::example::{self, Examples, Planner};
use crate::kinds::message::{self, Messages};
use crate::kinds::picked::Picked;
use crate::kinds::ranking::{self, Ranking};
use crate::kinds::{Kind, Remarks, raw, tfds};
use crate::{ColumnInfo, Declarations, Error, Layout, Likeness, RecordKind};

/// After this many ranking lists and no `Example`, a record is tried as a list first.
const SURELY_RANKING: u64 = 32;

/// Observes records to find their [`Layout`]. Observations made in parallel can be merged.
#[derive(Debug, Default)]
pub struct Inference {
    kind: RecordKind,
    lists: bool,
    declared: Declarations,
    examples: example::Observer,
    ranking: ranking::Observer,
    message: message::Observer,
    counts: Counts,
}

/// What an [`Inference`] has observed, for another process. Shared with `tfarrow-dataset`; not a stable interface.
#[doc(hidden)]
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Observations {
    examples: example::Observed,
    ranking: ranking::Observed,
    message: message::Observer,
    counts: Counts,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Counts {
    records: u64,
    bytes: u64,
    /// Of the non-empty records, those that look like an `Example`, like a ranking list, and like neither.
    examples: u64,
    rankings: u64,
    others: u64,
    /// The `Example`s that have a feature with a kind.
    with_values: u64,
    /// Those of the others that could be events, and those that could hardly be anything else.
    events: u64,
    telling_events: u64,
}

impl Inference {
    /// Takes the records to be of `kind`.
    pub fn with_kind(mut self, kind: RecordKind) -> Self {
        self.kind = kind;
        self
    }

    /// Makes every feature a list, even one that never has more than one value.
    pub fn with_lists(mut self, lists: bool) -> Self {
        self.lists = lists;
        self
    }

    /// Goes by what has been declared, and infers only the rest.
    pub fn with_declarations(mut self, declared: Declarations) -> Self {
        self.declared = declared;
        self
    }

    /// Takes one record into account.
    pub fn observe(&mut self, payload: &[u8]) -> Likeness {
        self.observe_entries(payload, None::<fn(example::Entry<'_>)>)
    }

    pub(crate) fn examples(&self) -> &example::Observer {
        &self.examples
    }

    /// The kind that the records have no say in, or `Auto`.
    fn given_kind(&self) -> RecordKind {
        match (self.kind, self.declared.schema()) {
            (RecordKind::Auto, _) if self.declared.message().is_some() => RecordKind::Message,
            (RecordKind::Auto, Some(schema)) => schema.kind,
            (RecordKind::Auto, None) if self.declared.tfds().is_some() => RecordKind::Tfds,
            (kind, _) => kind,
        }
    }

    pub(crate) fn observe_entries(
        &mut self,
        payload: &[u8],
        visit: Option<impl FnMut(example::Entry<'_>)>,
    ) -> Likeness {
        self.counts.records += 1;
        self.counts.bytes += payload.len() as u64;
        match (self.given_kind(), self.declared.message().cloned()) {
            _ if payload.is_empty() => Likeness::Like,
            (RecordKind::Raw, _) => Likeness::Like,
            (RecordKind::Event, _) => {
                Event::parse(payload).map_or_else(Likeness::Malformed, |_| Likeness::Like)
            }
            (RecordKind::Ranking, _) => self.ranking.observe(payload),
            (RecordKind::Message, Some(message)) => {
                // What else they might be is needed only for a warning.
                if self.counts.records <= SURELY_RANKING {
                    self.vote(payload, RecordKind::Auto, visit);
                }
                self.message.observe(&message, payload)
            }
            (kind, _) => self.vote(payload, kind, visit),
        }
    }

    fn vote(
        &mut self,
        payload: &[u8],
        kind: RecordKind,
        visit: Option<impl FnMut(example::Entry<'_>)>,
    ) -> Likeness {
        let Self { examples, ranking, counts, .. } = self;
        let mut is_ranking = || {
            kind == RecordKind::Auto && ranking.observe(payload) == Likeness::Like && ranking.last_had_values
        };
        let expects_ranking = counts.rankings >= SURELY_RANKING && counts.with_values == 0;
        let likeness =
            match (!(expects_ranking && is_ranking())).then(|| examples.observe(payload, kind, visit)) {
                Some(likeness) if likeness == Likeness::Like || expects_ranking || !is_ranking() => likeness,
                _ => Likeness::Ranking,
            };
        match likeness {
            Likeness::Like => {
                counts.examples += 1;
                counts.with_values += u64::from(examples.last_had_values());
            }
            Likeness::Ranking => counts.rankings += 1,
            _ => {
                let event = Event::parse(payload).ok().filter(Event::is_plausible);
                counts.others += 1;
                counts.events += u64::from(event.is_some());
                counts.telling_events += u64::from(event.is_some_and(|event| event.is_telling()));
            }
        }
        likeness
    }

    /// Takes all the remaining records of `reader` into account.
    pub fn observe_all<R: Read>(&mut self, reader: &mut RecordReader<R>) -> Result<(), Error> {
        while let Some(record) = reader.next_record()? {
            self.observe(record.payload);
        }
        Ok(())
    }

    /// Adds what `other` has observed.
    pub fn merge(&mut self, other: &Self) {
        self.add(&other.observations());
    }

    #[doc(hidden)]
    pub fn observations(&self) -> Observations {
        Observations {
            examples: self.examples.observed(),
            ranking: self.ranking.observed(),
            message: self.message.clone(),
            counts: self.counts.clone(),
        }
    }

    #[doc(hidden)]
    pub fn add(&mut self, other: &Observations) {
        self.examples.add(&other.examples);
        self.ranking.add(&other.ranking);
        self.message.merge(&other.message);
        let (own, theirs) = (&mut self.counts, &other.counts);
        own.records += theirs.records;
        own.bytes += theirs.bytes;
        own.examples += theirs.examples;
        own.rankings += theirs.rankings;
        own.others += theirs.others;
        own.with_values += theirs.with_values;
        own.events += theirs.events;
        own.telling_events += theirs.telling_events;
    }

    /// How many records have been observed.
    pub fn records(&self) -> u64 {
        self.counts.records
    }

    fn voted_kind(&self) -> RecordKind {
        let Counts { examples, rankings, others, with_values, events, telling_events, .. } = self.counts;
        if telling_events > 0 && 2 * events >= examples + rankings + others {
            return RecordKind::Event;
        }
        // A list with no feature in it passes as an Example with none.
        match rankings > with_values && rankings + (examples - with_values) >= with_values + others {
            true => RecordKind::Ranking,
            false if examples < rankings + others => RecordKind::Raw,
            false if self.examples.has_feature_lists() => RecordKind::Sequence,
            false => RecordKind::Example,
        }
    }

    /// The kind that was given, or else the one that the records so far point to.
    pub fn kind(&self) -> RecordKind {
        match (self.given_kind(), self.declared.schema()) {
            (RecordKind::Auto, None) => self.voted_kind(),
            (RecordKind::Auto, Some(schema)) => {
                let has_lists =
                    schema.levels().into_iter().flatten().any(|column| column.source == FEATURE_LIST);
                if has_lists { RecordKind::Sequence } else { RecordKind::Example }
            }
            (given, _) => given,
        }
    }

    /// The name of that kind in prose, or the full name of the message.
    pub fn record_name(&self) -> &str {
        match (self.kind(), self.declared.message()) {
            (RecordKind::Message, Some(message)) => message.name(),
            (RecordKind::Tfds, _) => RecordKind::Example.name(),
            (kind, _) => kind.name(),
        }
    }

    /// Whether a record parses as that kind.
    pub fn check(&self, payload: &[u8]) -> Result<(), Malformed> {
        if let Likeness::Malformed(cause) = self.judge(payload) { Err(cause) } else { Ok(()) }
    }

    /// How a record compares with that kind. Shared with `tfarrow-dataset`; not a stable interface.
    #[doc(hidden)]
    pub fn judge(&self, payload: &[u8]) -> Likeness {
        let of_view = |view| example::is_foreign(view, payload);
        let is_foreign = match (self.kind(), self.declared.message()) {
            (RecordKind::Example | RecordKind::Tfds, _) => ExampleView::parse(payload).map(of_view),
            (RecordKind::Sequence, _) => ExampleView::parse_sequence(payload).map(of_view),
            (RecordKind::Event, _) => Event::parse(payload).map(|_| false),
            (RecordKind::Ranking, _) => ranking::check(payload).map(|()| ranking::is_foreign(payload)),
            (RecordKind::Message, Some(message)) => return message.judge(payload, self.message.coverage()),
            _ => Ok(false),
        };
        match is_foreign {
            Ok(false) => Likeness::Like,
            Ok(true) => Likeness::Unlike,
            Err(cause) => Likeness::Malformed(cause),
        }
    }

    /// The layout that holds every record observed.
    pub fn finish(&self) -> Result<Layout, Error> {
        let (record_kind, mut remarks) = (self.kind(), Remarks::default());
        let pinned = self.declared.schema().map(|schema| &schema.columns[..]);
        let mut kind = self.plan(record_kind, pinned, &mut remarks)?;
        if let Some(columns) =
            pinned.filter(|_| !matches!(record_kind, RecordKind::Example | RecordKind::Sequence))
        {
            kind = Arc::new(Picked::new(kind, columns, &mut remarks)?);
        }
        Ok(Layout::new((record_kind, self.record_name()), kind, remarks, self.counts.records))
    }

    fn plan(
        &self,
        kind: RecordKind,
        pinned: Option<&[ColumnInfo]>,
        remarks: &mut Remarks,
    ) -> Result<Arc<dyn Kind>, Error> {
        let missing =
            |what: &str| Error::Declaration(format!("records of the kind {:?} need {what}", kind.word()));
        let (lists, records) = (self.lists, self.counts.records);
        Ok(match kind {
            RecordKind::Raw => {
                remarks
                    .warnings
                    .extend((self.given_kind() == RecordKind::Auto).then(|| raw::UNKNOWN_MESSAGE.to_owned()));
                Arc::new(raw::Raw { bytes: self.counts.bytes })
            }
            RecordKind::Event => Arc::new(raw::Raw { bytes: self.counts.bytes }),
            RecordKind::Message => {
                let message = self.declared.message().ok_or_else(|| missing("`--proto` and `--message`"))?;
                let has_features =
                    self.counts.with_values + self.counts.rankings + self.counts.telling_events > 0;
                let likeness =
                    Some(self.voted_kind()).filter(|kind| has_features && *kind != RecordKind::Raw);
                remarks.warnings.extend(self.message.warning(message, likeness));
                Arc::new(Messages::new(message, &self.message))
            }
            RecordKind::Tfds => {
                let root = self
                    .declared
                    .tfds()
                    .ok_or_else(|| missing("features.json and dataset_info.json beside them"))?;
                let mut planner = Planner::new(
                    &self.examples,
                    (RecordKind::Auto, lists, records),
                    &self.declared,
                    remarks,
                )?;
                tfds::plan(root, &mut planner)?;
                Arc::new(planner.infer_the_rest()?)
            }
            RecordKind::Ranking => {
                let ranking::Observer { context, examples, example_count, .. } = &self.ranking;
                let (inner, outer): (Vec<_>, Vec<_>) =
                    pinned.into_iter().flatten().partition(|column| column.source == EXAMPLES);
                let inner = inner.into_iter().flat_map(|column| &column.columns).collect();
                let context =
                    self.features(context, (RecordKind::Example, records), pinned.and(Some(outer)), remarks)?;
                let examples = self.features(
                    examples,
                    (RecordKind::Example, *example_count),
                    pinned.and(Some(inner)),
                    remarks,
                )?;
                Arc::new(Ranking::new(context, examples, *example_count))
            }
            _ => {
                let pinned = pinned.map(|columns| columns.iter().collect());
                Arc::new(self.features(&self.examples, (self.given_kind(), records), pinned, remarks)?)
            }
        })
    }

    fn features(
        &self,
        observer: &example::Observer,
        (kind, records): (RecordKind, u64),
        pinned: Option<Vec<&ColumnInfo>>,
        remarks: &mut Remarks,
    ) -> Result<Examples, Error> {
        let planner = Planner::new(observer, (kind, self.lists, records), &self.declared, remarks)?;
        match pinned {
            Some(columns) => planner.pin(columns),
            None => planner.infer_the_rest(),
        }
    }
}
