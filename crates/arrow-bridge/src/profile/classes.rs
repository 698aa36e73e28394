//! How often each class of a label occurs.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

/// The label of a row whose class is withheld.
const WITHHELD: i128 = -1;
/// Up to this many classes are all shown. Of more, so many are shown from each end.
const ALL_SHOWN: usize = 24;
const SHOWN_AT_EACH_END: usize = 5;
const SHOWN_CHARACTERS: usize = 40;

#[derive(Debug)]
pub(super) struct ClassStats {
    names: Arc<[String]>,
    counts: Vec<u64>,
    withheld: u64,
    unknown: u64,
    /// The least and the greatest of the unknown values.
    unknown_range: Option<[i128; 2]>,
}

impl ClassStats {
    pub(super) fn new(names: Arc<[String]>) -> Self {
        Self { counts: vec![0; names.len()], names, withheld: 0, unknown: 0, unknown_range: None }
    }

    #[inline]
    pub(super) fn add(&mut self, label: i128) {
        if let Some(count) = usize::try_from(label).ok().and_then(|class| self.counts.get_mut(class)) {
            *count += 1;
        } else if label == WITHHELD {
            self.withheld += 1;
        } else {
            self.unknown += 1;
            self.widen_unknown(label);
        }
    }

    fn widen_unknown(&mut self, label: i128) {
        let [least, greatest] = self.unknown_range.unwrap_or([label; 2]);
        self.unknown_range = Some([least.min(label), greatest.max(label)]);
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (own, theirs) in self.counts.iter_mut().zip(other.counts) {
            *own += theirs;
        }
        self.withheld += other.withheld;
        self.unknown += other.unknown;
        for label in other.unknown_range.into_iter().flatten() {
            self.widen_unknown(label);
        }
    }

    pub(super) fn finish(&self) -> Classes {
        let counts = self.names.iter().zip(&self.counts);
        Classes {
            counts: counts.map(|(name, &count)| ClassCount { name: name.clone(), count }).collect(),
            withheld: self.withheld,
            unknown: self.unknown,
            unknown_range: self.unknown_range,
        }
    }
}

/// The exact counts of a label's classes.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Classes {
    /// Every class, in the order of their numbers.
    pub counts: Vec<ClassCount>,
    /// How many labels are -1.
    pub withheld: u64,
    /// How many labels are neither a class nor -1.
    pub unknown: u64,
    /// The least and the greatest of those.
    pub unknown_range: Option<[i128; 2]>,
}

/// A class and how often it occurs.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct ClassCount {
    /// Its name, or its number if it has none.
    pub name: String,
    /// The number of times.
    pub count: u64,
}

impl ClassCount {
    /// Its name, cut to a length that suits a chart.
    pub fn short_name(&self) -> String {
        match self.name.char_indices().nth(SHOWN_CHARACTERS) {
            Some((end, _)) => format!("{}…", &self.name[..end]),
            None => self.name.clone(),
        }
    }
}

/// Classes that are drawn together.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ClassGroup<'a> {
    /// What they have in common, unless they are all the classes.
    pub heading: Option<&'static str>,
    /// A bar for each.
    pub classes: Vec<&'a ClassCount>,
}

impl Classes {
    /// All the classes in their order if they are few, or else the most and the least frequent.
    pub fn shown(&self) -> Vec<ClassGroup<'_>> {
        let mut classes: Vec<_> = self.counts.iter().collect();
        if classes.len() <= ALL_SHOWN {
            return vec![ClassGroup { heading: None, classes }];
        }
        classes.sort_by_key(|class| Reverse(class.count));
        let rarest = classes.split_off(classes.len() - SHOWN_AT_EACH_END);
        classes.truncate(SHOWN_AT_EACH_END);
        vec![
            ClassGroup { heading: Some("most frequent"), classes },
            ClassGroup { heading: Some("least frequent"), classes: rarest },
        ]
    }

    /// The count of the most frequent class.
    pub fn highest_count(&self) -> u64 {
        self.counts.iter().map(|class| class.count).max().unwrap_or(0)
    }

    /// The labels that are of no class, in words.
    pub fn fault(&self) -> Option<String> {
        let [least, greatest] = self.unknown_range?;
        let values = if least == greatest { least.to_string() } else { format!("{least} … {greatest}") };
        Some(format!("beyond the classes: {}, with value {values}", self.unknown))
    }

    pub(super) fn summary(&self) -> Vec<String> {
        let absent = self.counts.iter().filter(|class| class.count == 0).count();
        let absent = if absent > 0 { format!(", {absent} of them never seen") } else { String::new() };
        let mut lines = vec![format!("classes: {}{absent}", self.counts.len())];
        if self.withheld > 0 {
            lines.push(format!("withheld (-1): {}", self.withheld));
        }
        lines
    }
}
