//! Decodes the records of a part into batches.

use std::sync::{Arc, Mutex};

use tfarrow_bridge::{Decoder, DecoderBuilder, Layout};

use crate::records::Records;
use crate::source::{Decoded, Part, Reader, Step, Steps, Wanted};
use crate::store::Pass;
use crate::{Error, Result, lock};

#[derive(Debug)]
pub(super) struct RecordsReader(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    wanted: Wanted,
    builder: DecoderBuilder,
    /// Decoders left by finished parts, kept because their buffers already have the right size.
    spare_decoders: Mutex<Vec<Decoder>>,
}

impl RecordsReader {
    pub(super) fn new(layout: &Layout, wanted: Wanted) -> Result<Self> {
        let builder = Decoder::builder(layout)
            .projection(wanted.columns.clone())?
            .batch_size(wanted.batch_size)
            .refuse_new_features(wanted.new_features)
            .parse_everything(wanted.options.skips_damage())
            .with_payloads(wanted.payloads);
        Ok(Self(Arc::new(Shared { wanted, builder, spare_decoders: Mutex::default() })))
    }
}

impl Reader for RecordsReader {
    fn read(&self, part: Part) -> Result<Steps> {
        let shared = Arc::clone(&self.0);
        let Wanted { files, options, monitor, .. } = &shared.wanted;
        let records = Records::open_extent(&files[part.file], &part.extent, Pass::Final, options, monitor)?;
        let start = Step::Start(records.position().offset);
        let decoder = lock(&shared.spare_decoders).pop().unwrap_or_else(|| shared.builder.build());
        let rows_left = part.limit.unwrap_or(u64::MAX);
        let mut unfinished = Some(Decoding { records, decoder, part, rows_left });
        let rest = std::iter::from_fn(move || {
            let mut decoding = unfinished.take()?;
            Some(decoding.next_batch(&shared.wanted).map(|batch| match batch {
                Some(decoded) => {
                    unfinished = Some(decoding);
                    Step::Rows(decoded)
                }
                None => {
                    lock(&shared.spare_decoders).push(decoding.decoder);
                    Step::End(decoding.records.position())
                }
            }))
        });
        Ok(Box::new([Ok(start)].into_iter().chain(rest)))
    }
}

/// One part, while it is read.
struct Decoding {
    records: Records,
    decoder: Decoder,
    part: Part,
    rows_left: u64,
}

impl Decoding {
    fn next_batch(&mut self, wanted: &Wanted) -> Result<Option<Decoded>> {
        let filled = self.fill();
        wanted.monitor.leave_out(self.decoder.take_left_out());
        filled?;
        let in_file = |error| Error::from(error).in_file(wanted.files[self.part.file].name());
        Ok(self.decoder.flush().map_err(in_file)?.map(|rows| Decoded {
            rows,
            positions: if wanted.positions { self.decoder.positions().to_vec() } else { Vec::new() },
            foreign: self.decoder.foreign().to_vec(),
        }))
    }

    fn fill(&mut self) -> Result<()> {
        let Self { records, decoder, part, rows_left } = self;
        let first = records.position().offset;
        // A short rest is not worth a batch of its own.
        let is_near_end = |next: u64| part.extent.range.end.saturating_sub(next) < next - first;
        while *rows_left > 0
            && (!decoder.is_full() || is_near_end(records.position().offset) && decoder.can_stretch())
        {
            let was_there = records.next(|record| {
                if part.share.as_ref().is_none_or(|share| share.has(record.position.record)) {
                    decoder.push(record)?;
                    *rows_left -= 1;
                }
                Ok(())
            })?;
            if !was_there {
                break;
            }
        }
        Ok(())
    }
}
