//! Records of any content, as one binary column.

use std::mem::{replace, take};
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};

use super::{Checks, Columns, Fault, Kind, Remarks, Rows, Sample};
use crate::column::RECORD;
use crate::{ColumnInfo, Declarations, Error, Likeness, RecordKind};

const UNKNOWN_MESSAGE: &str = "the records are of no kind that is known, so they are given as one \
    binary column, `record`; `--proto FILE --message NAME` decodes them, and `--record raw` silences this warning";

#[derive(Debug, Default)]
pub(crate) struct Observer;

impl Kind for Observer {
    type Observed = ();

    fn judge(&self, _payload: &[u8], _: RecordKind, _: &Declarations) -> Likeness {
        Likeness::Like
    }

    fn observed(&self) {}

    fn add(&mut self, (): &()) {}

    fn plan(&self, sample: Sample<'_>, remarks: &mut Remarks) -> Result<Arc<dyn Columns>, Error> {
        if sample.given == RecordKind::Auto {
            remarks.warnings.push(UNKNOWN_MESSAGE.to_owned());
        }
        Ok(Arc::new(Raw { bytes: sample.bytes }))
    }
}

#[derive(Debug)]
pub(crate) struct Raw {
    pub(crate) bytes: u64,
}

impl Columns for Raw {
    fn fields(&self) -> Vec<Field> {
        vec![Field::new(RECORD, DataType::LargeBinary, true)]
    }

    fn describe(&self, column: usize) -> ColumnInfo {
        ColumnInfo::new(&self.fields()[column], RECORD)
    }

    fn observed_bytes(&self, _column: usize) -> u64 {
        self.bytes
    }

    fn rows(&self, columns: &[usize], _checks: Checks) -> Box<dyn Rows> {
        Box::new(Payloads { wanted: !columns.is_empty(), offsets: vec![0], bytes: Vec::new() })
    }
}

struct Payloads {
    wanted: bool,
    offsets: Vec<i64>,
    bytes: Vec<u8>,
}

impl Rows for Payloads {
    fn push(&mut self, _row: usize, payload: &[u8]) -> Result<usize, Fault> {
        if !self.wanted {
            return Ok(0);
        }
        self.bytes.extend_from_slice(payload);
        self.offsets.push(self.bytes.len() as i64);
        Ok(payload.len())
    }

    fn finish(&mut self, _rows: usize) -> Result<Vec<ArrayRef>, (usize, Fault)> {
        if !self.wanted {
            return Ok(Vec::new());
        }
        let offsets = OffsetBuffer::new(replace(&mut self.offsets, vec![0]).into());
        Ok(vec![Arc::new(LargeBinaryArray::new(offsets, take(&mut self.bytes).into(), None))])
    }
}
