//! Makes batches of the members of bundles.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, RecordBatch, RecordBatchOptions, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use tfarrow_core::Position;

use super::WholeFiles;
use crate::source::{Decoded, Member, Part, ReadEvent, ReadEvents, Reader, Wanted, not_ruled_out};
use crate::store::{InputFile, read_whole};
use crate::{Monitor, Result};

/// A batch ends with the file that brings its contents to this size.
const BATCH_BYTES: u64 = 4 << 20;
/// The objects of a batch are fetched at once, so it has more of them.
const REMOTE_BATCH_BYTES: u64 = 16 << 20;

#[derive(Debug, Clone)]
pub(super) struct WholeFileReader {
    source: Arc<WholeFiles>,
    wanted: Arc<Wanted>,
    /// That of its batches.
    schema: SchemaRef,
}

impl WholeFileReader {
    pub(super) fn new(source: Arc<WholeFiles>, wanted: Wanted) -> Result<Self> {
        let schema = Arc::new(source.columns.schema.project(&wanted.columns)?);
        Ok(Self { source, wanted: Arc::new(wanted), schema })
    }

    fn stored(&self, member: &Member) -> &InputFile {
        &self.wanted.files[member.bundle].stored()[member.row]
    }

    /// How many of the first `members` make a batch.
    fn batch_length(&self, members: &[Member]) -> usize {
        let most = members.len().min(self.wanted.batch_size.max(1));
        if !self.wanted.columns.contains(&self.source.columns.content) {
            return most;
        }
        let mut bytes = 0;
        let fills_batch = |member: &Member| {
            let file = self.stored(member);
            bytes += file.size;
            bytes >= if file.is_remote() { REMOTE_BATCH_BYTES } else { BATCH_BYTES }
        };
        members[..most].iter().position(fills_batch).map_or(most, |last| last + 1)
    }

    /// No file is opened unless the contents are wanted.
    fn batch(&self, members: &[Member], monitor: &Monitor) -> Result<RecordBatch> {
        monitor.check_cancelled()?;
        let row = |member: &Member| (self.source.first_rows[member.bundle] + member.row) as u64;
        let rows = UInt64Array::from_iter_values(members.iter().map(row));
        let column = |&column: &usize| match self.source.listed(column) {
            Some(values) => Ok(take(values, &rows, None)?),
            None => self.contents(members, monitor),
        };
        let columns = self.wanted.columns.iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(members.len()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
    }

    fn contents(&self, members: &[Member], monitor: &Monitor) -> Result<ArrayRef> {
        let files: Vec<_> = members.iter().map(|member| self.stored(member)).collect();
        let offsets = OffsetBuffer::from_lengths(files.iter().map(|file| file.size as usize));
        Ok(Arc::new(LargeBinaryArray::try_new(offsets, read_whole(&files, monitor)?.into(), None)?))
    }
}

impl Reader for WholeFileReader {
    fn read(&self, part: Part) -> Result<ReadEvents> {
        let stored = self.wanted.files[part.file].stored();
        let mut offsets = vec![0];
        for (row, file) in stored.iter().enumerate() {
            offsets.push(offsets[row] + file.size_in_bundle());
        }
        let row_at = |offset: u64| offsets[..stored.len()].partition_point(|start| *start < offset);
        let first = row_at(part.extent.range.start);
        let end = row_at(part.extent.range.end);
        let start_event = ReadEvent::Start(offsets[first]);
        let end_event = ReadEvent::End(Position { record: (end - first) as u64, offset: offsets[end] });

        let listed = self.source.listing.slice(self.source.first_rows[part.file] + first, end - first);
        let may_pass = not_ruled_out(&self.wanted.hints, &listed);
        let rows = may_pass.set_indices().map(|nth| first + nth);
        let rows = rows.filter(|&row| part.share.as_ref().is_none_or(|share| share.has(row as u64)));
        let rows = rows.take(part.limit.map_or(usize::MAX, |limit| limit as usize));
        let members: Vec<_> = rows.map(|row| Member { bundle: part.file, row }).collect();

        let reader = self.clone();
        let mut done = 0;
        let batches = std::iter::from_fn(move || {
            let waiting = &members[done..];
            let own = &waiting[..reader.batch_length(waiting)];
            if own.is_empty() {
                return None;
            }
            done += own.len();
            let position = |member: &Member| Position {
                record: (member.row - first) as u64,
                offset: offsets[member.row],
            };
            let positions =
                if reader.wanted.positions { own.iter().map(position).collect() } else { Vec::new() };
            let rows = reader.batch(own, &reader.wanted.monitor);
            Some(rows.map(|rows| ReadEvent::Rows(Decoded { rows, positions, foreign: Vec::new() })))
        });
        Ok(Box::new([Ok(start_event)].into_iter().chain(batches).chain([Ok(end_event)])))
    }

    fn take_members(&self, members: &[Member], monitor: &Monitor) -> Option<Result<RecordBatch>> {
        Some(self.batch(members, monitor))
    }
}
