//! Judges whether records are the message that they are said to be. A parse that succeeds proves little.

use serde::{Deserialize, Serialize};
use tfarrow_core::Malformed;
use tfarrow_core::wire::{self, Fields};

use super::buffers::check_text;
use super::plan::{Content, Item, Message};
use crate::{Likeness, RecordKind};

/// How a message's fields compare with its descriptor, at any depth.
#[derive(Default)]
struct Fit {
    known: u64,
    unknown: u64,
    wrong_wire_types: u64,
}

/// How many of the fields that the records have their descriptor lists.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Coverage {
    Whole,
    /// A record that has none of the listed fields may still be of the message.
    Partial,
}

impl Fit {
    fn likeness(&self, coverage: Coverage) -> Likeness {
        let has_only_unknown = coverage == Coverage::Whole && self.known == 0 && self.unknown > 0;
        if self.wrong_wire_types > 0 || has_only_unknown { Likeness::Unlike } else { Likeness::Like }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Observer {
    /// Non-empty records that look like the message, less those that do not.
    votes: i64,
    /// Of those that do, the ones with a field that the descriptor lacks, less the others.
    partial_votes: i64,
    /// About how much memory each field has taken.
    pub(super) bytes: Vec<u64>,
}

impl Observer {
    pub(crate) fn observe(&mut self, message: &Message, payload: &[u8]) -> Likeness {
        self.bytes.resize(message.fields.len(), 0);
        let mut fit = Fit::default();
        let parsed =
            message.examine(payload, &mut fit, &mut |position, size| self.bytes[position] += size as u64);
        // A descriptor may list few of the fields, so unknown ones say nothing.
        let is_like = parsed.is_ok() && fit.known > 0 && fit.wrong_wire_types == 0;
        self.votes += if is_like { 1 } else { -1 };
        if is_like {
            self.partial_votes += if fit.unknown > 0 { 1 } else { -1 };
        }
        parsed.map_or_else(Likeness::Malformed, |()| fit.likeness(Coverage::Partial))
    }

    pub(crate) fn coverage(&self) -> Coverage {
        if self.partial_votes > 0 { Coverage::Partial } else { Coverage::Whole }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.votes += other.votes;
        self.partial_votes += other.partial_votes;
        self.bytes.resize(self.bytes.len().max(other.bytes.len()), 0);
        self.bytes.iter_mut().zip(&other.bytes).for_each(|(own, theirs)| *own += theirs);
    }

    /// `likeness` is what the records would be taken for with no descriptor, if they have features.
    pub(crate) fn warning(&self, message: &Message, likeness: Option<RecordKind>) -> Option<String> {
        // A string or bytes field takes in anything, the features of an Example included.
        let depth = if likeness == Some(RecordKind::Ranking) { 3 } else { 2 };
        let is_other_kind = likeness.is_some() && !message.nests_at_one(depth);
        (self.votes < 0 || is_other_kind).then(|| {
            let instead = match likeness {
                Some(kind) => format!("they look like {}, which needs no `--message`", kind.name()),
                None => "`tfarrow inspect` shows their fields".to_owned(),
            };
            format!("the records do not look like {}; {instead}", message.name())
        })
    }
}

impl Message {
    /// Parses all of `bytes`, and decodes nothing.
    pub(crate) fn judge(&self, bytes: &[u8], coverage: Coverage) -> Likeness {
        let mut fit = Fit::default();
        self.examine(bytes, &mut fit, &mut |_, _| {})
            .map_or_else(Likeness::Malformed, |()| fit.likeness(coverage))
    }

    /// Whether the first field of `bytes` is a reason to [judge](Self::judge) them.
    #[inline]
    pub(super) fn starts_oddly(&self, bytes: &[u8], coverage: Coverage) -> bool {
        let Some(first) = Fields(bytes).next() else { return false };
        first.ok().is_none_or(|(number, value)| match self.position(number) {
            Some(position) => self.fields[position].accept(value).is_none(),
            None => coverage == Coverage::Whole,
        })
    }

    /// Tells `weigh` of each field's position and about how much memory it takes.
    fn examine(
        &self,
        bytes: &[u8],
        fit: &mut Fit,
        weigh: &mut dyn FnMut(usize, usize),
    ) -> Result<(), Malformed> {
        for field in Fields(bytes) {
            let (number, value) = field?;
            let Some(position) = self.position(number) else {
                fit.unknown += 1;
                continue;
            };
            let field = &self.fields[position];
            let Some(content) = field.accept(value) else {
                fit.wrong_wire_types += 1;
                continue;
            };
            fit.known += 1;
            let mut size = 8;
            match (&field.item, content) {
                (_, Content::Bits(_)) => {}
                (Item::Message(inner), Content::Bytes(bytes)) => {
                    size = inner.width();
                    inner.examine(bytes, fit, &mut |_, more| size += more)?;
                }
                (Item::Number(number), Content::Bytes(mut packed)) => match number.coding.fixed_width() {
                    Some(width) if packed.len().is_multiple_of(width) => size = packed.len(),
                    Some(_) => return Err(Malformed::PackedFloats),
                    None => {
                        while !packed.is_empty() {
                            wire::varint(&mut packed)?;
                            size += 8;
                        }
                    }
                },
                (item, Content::Bytes(bytes)) => {
                    size = bytes.len();
                    if matches!(item, Item::Text) {
                        check_text(bytes)?;
                    }
                }
            }
            weigh(position, size);
        }
        Ok(())
    }
}
