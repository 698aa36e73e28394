//! Decodes the records whose addresses are known.

use arrow::array::RecordBatch;
use tfarrow_bridge::Decoder;

use crate::exec::scan::{RowPlaces, Scan};
use crate::source::{Address, Decoded, Fetcher, Member};
use crate::{Error, Monitor, Result};

/// One thread's buffers, which are kept between calls.
pub(super) struct Taker {
    decoder: Decoder,
    fetcher: Fetcher,
}

impl Taker {
    pub(super) fn new(decoder: Decoder) -> Self {
        Self { decoder, fetcher: Fetcher::default() }
    }

    /// The rows of `wanted`, in order. After an error the taker is of no more use.
    pub(super) fn take(
        &mut self,
        scan: &Scan,
        wanted: &[Address],
        is_one_batch: bool,
        monitor: &Monitor,
    ) -> Result<Vec<RecordBatch>> {
        let table = scan.table();
        let mut batches = Vec::new();
        let mut first = 0;
        // The decoder knows no files, so it gets the place in `wanted` as each record's number.
        let locate = |error: tfarrow_bridge::Error| {
            let error = Error::from(error);
            match error.position().map(|position| &wanted[position.record as usize]) {
                Some(address) => {
                    table.blame_sample(error.at(address.position()).in_file(table.files[address.file].name()))
                }
                None => error,
            }
        };
        self.fetcher.for_each(&table.files, wanted, &table.options, monitor, |nth, mut record| {
            record.position.record = nth as u64;
            self.decoder.push(record).map_err(locate)?;
            if (self.decoder.is_full() && !is_one_batch) || nth + 1 == wanted.len() {
                monitor.check_cancelled()?;
                monitor.leave_out(self.decoder.take_left_out());
                let Some(rows) = self.decoder.flush().map_err(locate)? else { return Ok(()) };
                monitor.leave_out_fields(self.decoder.take_unlisted_fields());
                for address in self.decoder.foreign().iter().map(|position| &wanted[position.record as usize])
                {
                    let name = table.files[address.file].name().to_string();
                    monitor.foreign_records(|found| found.add(&name, address.position(), 0));
                }
                let own = &wanted[std::mem::replace(&mut first, nth + 1)..=nth];
                batches.push(complete(scan, rows, own)?);
            }
            Ok(())
        })?;
        Ok(batches)
    }
}

/// The rows of `wanted` in one batch, if the table's files are bundles.
pub(super) fn take_members(
    scan: &Scan,
    wanted: &[Address],
    monitor: &Monitor,
) -> Result<Option<RecordBatch>> {
    let member = |address: &Address| Member { bundle: address.file, row: address.record as usize };
    let members: Vec<_> = wanted.iter().map(member).collect();
    let rows = scan.reader().take_members(&members, monitor).transpose()?;
    rows.map(|rows| complete(scan, rows, wanted)).transpose()
}

/// The scan's columns of `rows`, which its source has made of `addresses`.
fn complete(scan: &Scan, rows: RecordBatch, addresses: &[Address]) -> Result<RecordBatch> {
    let decoded =
        Decoded { rows, positions: addresses.iter().map(Address::position).collect(), foreign: Vec::new() };
    let files: Vec<_> = addresses.iter().map(|address| address.file).collect();
    let rows: Vec<_> = addresses.iter().map(|address| address.table_row).collect();
    scan.complete(&decoded, RowPlaces::Each { files: &files, rows: &rows })
}
