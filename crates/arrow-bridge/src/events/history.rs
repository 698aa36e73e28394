//! What a pass over a run's files tells about its tags.

use foldhash::HashMap;
use tfarrow_core::Record;

use super::{Event, Invalid};

/// The file's number in its run, the record's in the file, and the point's in the record.
pub(super) type Moment = (usize, u64, usize);

/// It grows with the number of tags and of restarts, not with that of points.
#[derive(Debug, Clone, Default)]
pub struct History(HashMap<String, TagHistory>);

#[derive(Debug, Clone, Default)]
struct TagHistory {
    /// The first that was named, and in which file.
    plugin: Option<(String, usize)>,
    steps: Steps,
}

/// Enough of one tag's steps to tell which points are superseded.
#[derive(Debug, Clone, Default)]
pub(super) struct Steps {
    last_step: Option<i64>,
    /// The points whose step is not past the one before. One that a later one undercuts is dropped,
    /// so both moments and steps rise.
    setbacks: Vec<(Moment, i64)>,
}

impl History {
    /// Takes the run's next record, which is in its file number `file`.
    pub fn observe(&mut self, file: usize, record: Record<'_>) -> Result<(), Invalid> {
        let event = Event::parse(record.payload)?;
        for (nth, point) in event.points().enumerate() {
            let tag = match self.0.get_mut(point.tag) {
                Some(tag) => tag,
                None => self.0.entry(point.tag.to_owned()).or_default(),
            };
            if tag.plugin.is_none() {
                tag.plugin = point.plugin().map(|name| (name.to_owned(), file));
            }
            tag.steps.add((file, record.position.record, nth), event.step);
        }
        Ok(())
    }

    pub(super) fn plugin_before(&self, tag: &str, file: usize) -> Option<&str> {
        let (plugin, named_in) = self.0.get(tag)?.plugin.as_ref()?;
        (*named_in < file).then_some(plugin)
    }

    pub(super) fn steps(&self, tag: &str) -> Steps {
        self.0.get(tag).map(|tag| tag.steps.clone()).unwrap_or_default()
    }
}

impl Steps {
    #[inline]
    pub(super) fn add(&mut self, moment: Moment, step: i64) {
        if self.last_step.replace(step).is_some_and(|last| last >= step) {
            self.setbacks.truncate(self.setbacks.partition_point(|(_, earlier)| *earlier < step));
            self.setbacks.push((moment, step));
        }
    }

    /// Steps rise between setbacks, so only a setback can be the lowest step after a point and not past it.
    #[inline]
    pub(super) fn supersede(&self, moment: Moment, step: i64) -> bool {
        let later = self.setbacks.get(self.setbacks.partition_point(|(when, _)| *when <= moment));
        later.is_some_and(|(_, lowest)| *lowest <= step)
    }
}
