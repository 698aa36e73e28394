//! Chooses the kind of the records: from what was declared, or else by a vote among the records.

use serde::{Deserialize, Serialize};

use super::Inference;
use crate::column::FEATURE_LIST;
use crate::events::Event;
use crate::kinds::Observers;
use crate::kinds::example::Entry;
use crate::{Likeness, RecordKind};

/// After this many ranking lists and no `Example`, a record is tried as a list first.
const SURELY_RANKING: u64 = 32;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Votes {
    /// Of the non-empty records, those that look like an `Example`, like a ranking list, and like neither.
    examples: u64,
    rankings: u64,
    others: u64,
    /// The `Example`s that have a feature with a kind.
    with_values: u64,
    /// Of the records that look like neither, those that could be events, and those that must be.
    events: u64,
    telling_events: u64,
}

impl Votes {
    pub(super) fn add(&mut self, other: &Self) {
        self.examples += other.examples;
        self.rankings += other.rankings;
        self.others += other.others;
        self.with_values += other.with_values;
        self.events += other.events;
        self.telling_events += other.telling_events;
    }
}

impl Inference {
    /// The kind that the records have no say in, or `Auto`.
    pub(crate) fn given_kind(&self) -> RecordKind {
        match (self.kind, self.declared.schema()) {
            (RecordKind::Auto, _) if self.declared.message().is_some() => RecordKind::Message,
            (RecordKind::Auto, Some(schema)) => schema.kind,
            (RecordKind::Auto, None) if self.declared.tfds().is_some() => RecordKind::Tfds,
            (kind, _) => kind,
        }
    }

    /// Observes a record that may be an `Example`, and counts its vote. `None` leaves it to the `given` kind.
    pub(super) fn put_to_vote(
        &mut self,
        payload: &[u8],
        given: RecordKind,
        visit: Option<impl FnMut(Entry<'_>)>,
    ) -> Option<Likeness> {
        use RecordKind::{Auto, Example, Message, Sequence, Tfds};
        match (given, self.declared.message()) {
            (Auto | Example | Sequence | Tfds, _) | (Message, None) => {
                return Some(self.vote(payload, given, visit));
            }
            // What else the user's messages might be is needed only for a warning.
            (Message, _) if self.records <= SURELY_RANKING => _ = self.vote(payload, Auto, visit),
            _ => {}
        }
        None
    }

    fn vote(&mut self, payload: &[u8], given: RecordKind, visit: Option<impl FnMut(Entry<'_>)>) -> Likeness {
        let Self { observers: Observers { example, ranking, .. }, votes, .. } = self;
        let mut is_ranking = || {
            given == RecordKind::Auto
                && ranking.observe_list(payload) == Likeness::Like
                && ranking.last_had_values
        };
        let expects_ranking = votes.rankings >= SURELY_RANKING && votes.with_values == 0;
        let likeness = if expects_ranking && is_ranking() {
            Likeness::Ranking
        } else {
            match example.observe_entries(payload, given, visit) {
                likeness if likeness == Likeness::Like || expects_ranking || !is_ranking() => likeness,
                _ => Likeness::Ranking,
            }
        };
        match likeness {
            Likeness::Like => {
                votes.examples += 1;
                votes.with_values += u64::from(example.last_had_values());
            }
            Likeness::Ranking => votes.rankings += 1,
            _ => {
                let event = Event::parse(payload).ok().filter(Event::is_plausible);
                votes.others += 1;
                votes.events += u64::from(event.is_some());
                votes.telling_events += u64::from(event.is_some_and(|event| event.is_telling()));
            }
        }
        likeness
    }

    /// The kind that wins the vote, if that is not `Raw` and some record has had content of a known kind.
    pub(super) fn resembles(&self) -> Option<RecordKind> {
        let has_content = self.votes.with_values + self.votes.rankings + self.votes.telling_events > 0;
        Some(self.voted_kind()).filter(|kind| has_content && *kind != RecordKind::Raw)
    }

    fn voted_kind(&self) -> RecordKind {
        let Votes { examples, rankings, others, with_values, events, telling_events } = self.votes;
        if telling_events > 0 && 2 * events >= examples + rankings + others {
            return RecordKind::Event;
        }
        // A list with no feature in it passes as an Example with none.
        match rankings > with_values && rankings + (examples - with_values) >= with_values + others {
            true => RecordKind::Ranking,
            false if examples < rankings + others => RecordKind::Raw,
            false if self.observers.example.has_feature_lists() => RecordKind::Sequence,
            false => RecordKind::Example,
        }
    }

    /// The kind that was given, or else the one that the records so far point to.
    pub fn kind(&self) -> RecordKind {
        match (self.given_kind(), self.declared.schema()) {
            (RecordKind::Auto, None) => self.voted_kind(),
            (RecordKind::Auto, Some(schema)) => {
                let has_lists = schema.levels().into_iter().flatten().any(|info| info.source == FEATURE_LIST);
                if has_lists { RecordKind::Sequence } else { RecordKind::Example }
            }
            (given, _) => given,
        }
    }
}
