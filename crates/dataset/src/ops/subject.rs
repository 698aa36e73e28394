//! Any table, as `inspect` and `compare` read it: decoded rows, each with its place.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchReader};
use arrow::datatypes::{Int64Type, SchemaRef};
use serde::Serialize;

use super::read::ALL_COLUMNS;
use crate::error::redact;
use crate::source::PLACE_COLUMNS;
use crate::spool::Room;
use crate::table::{Origin, Table};
use crate::{Batches, Result, Selection, Session, parallel};

/// How many bits of a packed place are the number of the record. The others are its file's.
const RECORD_BITS: u32 = 40;
/// About what a thread holds of statistics.
const THREAD_BYTES: u64 = 64 << 20;

/// What is inspected or compared.
pub enum Subject {
    /// Some rows of inputs.
    Inputs(Vec<PathBuf>, Selection),
    /// Some rows of a table that is open already.
    Table(Arc<Table>, Selection),
    /// Rows from anywhere else.
    Rows(Box<dyn RecordBatchReader + Send>),
}

/// Where a row is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum RowPlace {
    /// In a file of records.
    Record {
        /// The file.
        file: String,
        /// The record's number in it, from 0.
        record: u64,
    },
    /// In any other table.
    Row {
        /// Its number among the rows that were read, from 0.
        row: u64,
    },
}

impl fmt::Display for RowPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Record { file, record } => write!(f, "record {record} in {file}"),
            Self::Row { row } => write!(f, "row {row}"),
        }
    }
}

/// A subject whose schema is known.
pub(super) struct Opened {
    pub(super) title: String,
    rows: Rows,
}

enum Rows {
    Of(Arc<Table>, Selection),
    From(Box<dyn RecordBatchReader + Send>),
}

/// What some batches have besides their values.
pub(super) struct Outline {
    pub(super) schema: SchemaRef,
    /// The columns that were added only to say where the rows are.
    pub(super) added: Vec<String>,
    /// The columns that come from paths and positions, and not from what the files hold.
    pub(super) circumstantial: Vec<String>,
    /// The columns of each row's file and record.
    provenance: Option<(usize, usize)>,
    files: Vec<String>,
    positions: HashMap<String, u64>,
}

pub(super) fn title_of(inputs: &[PathBuf]) -> String {
    let names: Vec<_> = inputs.iter().take(3).map(|input| redact(&input.to_string_lossy())).collect();
    names.join(", ") + if inputs.len() > names.len() { ", …" } else { "" }
}

impl Outline {
    fn of_rows(schema: SchemaRef) -> Self {
        let (added, circumstantial, files, positions) = Default::default();
        Self { schema, added, circumstantial, provenance: None, files, positions }
    }

    /// A number for each row of `batch`, in the order of the rows in the input. The first is the `first_row` that is read.
    pub(super) fn places(&self, batch: &RecordBatch, first_row: u64) -> Vec<u64> {
        let Some((file, record)) = self.provenance else {
            return (first_row..).take(batch.num_rows()).collect();
        };
        let (files, records) =
            (batch.column(file).as_string::<i64>(), batch.column(record).as_primitive::<Int64Type>());
        let mut last = ("", 0);
        let packed = files.iter().flatten().zip(records.values()).map(|(name, &record)| {
            if name != last.0 {
                last = (name, self.positions.get(name).copied().unwrap_or(0));
            }
            last.1 << RECORD_BITS | record as u64
        });
        packed.collect()
    }

    pub(super) fn place(&self, packed: u64) -> RowPlace {
        match self.provenance.and(self.files.get((packed >> RECORD_BITS) as usize)) {
            Some(file) => RowPlace::Record { file: file.clone(), record: packed & ((1 << RECORD_BITS) - 1) },
            None => RowPlace::Row { row: packed },
        }
    }
}

impl Opened {
    pub(super) fn table(&self) -> Option<(&Arc<Table>, &Selection)> {
        if let Rows::Of(table, selection) = &self.rows { Some((table, selection)) } else { None }
    }
}

impl Session {
    pub(super) fn open_subject(&self, subject: Subject) -> Result<Opened> {
        Ok(match subject {
            Subject::Inputs(inputs, selection) => {
                Opened { title: title_of(&inputs), rows: Rows::Of(self.table(inputs)?, selection) }
            }
            Subject::Table(table, selection) => {
                let names: Vec<_> = table.files.iter().take(4).map(|file| file.path.clone()).collect();
                Opened { title: title_of(&names), rows: Rows::Of(table, selection) }
            }
            Subject::Rows(rows) => Opened { title: "a table".to_owned(), rows: Rows::From(rows) },
        })
    }

    /// Hands the rows to `consume`, and again if a sampled schema was wrong. Nothing is read that it does not ask for.
    pub(super) fn read_subject<T>(
        &self,
        subject: &mut Opened,
        mut consume: impl FnMut(Outline, Batches<'_>) -> Result<T>,
    ) -> Result<T> {
        let (given, selection) = match &mut subject.rows {
            Rows::Of(table, selection) => (&**table, &*selection),
            Rows::From(reader) => {
                let schema = reader.schema();
                let batches = reader.map(|batch| self.monitor().check_cancelled().and(Ok(batch?)));
                return consume(
                    Outline::of_rows(Arc::clone(&schema)),
                    Batches::new(schema, batches, &Cell::new(false)),
                );
            }
        };
        self.with_table(&*self.opener.with_provenance(given)?, selection, |table, can_restart| {
            let names = |is_wanted: &dyn Fn(Origin) -> bool| -> Vec<_> {
                let columns =
                    (0..table.schema.fields().len()).filter(|&column| is_wanted(table.origin(column)));
                columns.map(|column| table.schema.field(column).name().clone()).collect()
            };
            let provenance =
                names(&|origin| matches!(origin, Origin::File | Origin::Record | Origin::Offset));
            let added = if given.options.provenance { Vec::new() } else { provenance.clone() };
            let mut selection = selection.clone();
            selection.columns.iter_mut().for_each(|columns| columns.extend(added.clone()));
            let plan = self.plan(table, &selection, ALL_COLUMNS)?;
            let batches = self.batches_of(&plan, Room::temporary(self.monitor()), can_restart);

            let (schema, mut circumstantial) =
                (Arc::clone(batches.schema()), names(&|origin| origin != Origin::Source));
            circumstantial.extend(
                PLACE_COLUMNS.map(str::to_owned).into_iter().filter(|_| !table.options.unnest.is_empty()),
            );
            let typed = |nth: usize| {
                let (position, field) = schema.fields().find(provenance.get(nth)?)?;
                table.schema.fields().iter().any(|own| own == field).then_some(position)
            };
            let files: Vec<_> = table.files.iter().map(|file| file.name().to_string()).collect();
            let (provenance, positions) = (typed(0).zip(typed(1)), files.iter().cloned().zip(0..).collect());
            consume(Outline { schema, added, circumstantial, provenance, files, positions }, batches)
        })
    }

    /// Folds each batch, with the number of its first row, into one of several states.
    pub(super) fn fold_batches<S: Send>(
        &self,
        batches: Batches<'_>,
        start: impl Fn() -> Result<S> + Sync,
        step: impl Fn(&mut S, RecordBatch, u64) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let mut next_row = 0;
        let numbered = batches.map(|batch| {
            let (batch, first_row) = (batch?, next_row);
            next_row += batch.num_rows() as u64;
            Ok((batch, first_row))
        });
        let threads = self.monitor().budget.threads(self.opener.threads, THREAD_BYTES);
        parallel::fold_stream(numbered, threads, start, |state, (batch, first_row)| {
            step(state, batch, first_row)
        })
    }
}
