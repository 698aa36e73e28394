//! Checks a table of any format: that it can be read to its end, and that its rows keep the schema.

use std::path::PathBuf;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use tfarrow_bridge::Declarations;
use tfarrow_bridge::validate::TableValidator;

use super::breaches::Breaches;
use super::{CheckReport, Finding};
use crate::exec::SpillDir;
use crate::find::Found;
use crate::plan::{Hidden, Pipeline};
use crate::report::columns_from_text;
use crate::source::load_declarations;
use crate::{Error, ErrorKind, Input, OnCorrupt, OnMismatch, Plan, ReadOptions, Result, Session};

impl Session {
    /// `found` are the files of `paths`.
    pub(super) fn check_table_files(&self, paths: &[PathBuf], found: &Found) -> Result<CheckReport> {
        // The schema is what the rows are held to, and not how they are read.
        let options = ReadOptions {
            schema: None,
            environment: None,
            on_corrupt: OnCorrupt::Fail,
            on_mismatch: OnMismatch::Fail,
            ..self.options.clone()
        };
        let declared = load_declarations(&self.options, self.monitor())?;
        let check = |paths: &[PathBuf], declared: &Declarations| {
            let plan = self.plan_of(self.opener.open(paths, &options)?);
            self.check_rows(Input::from(&plan), declared)
        };
        let is_damage = |error: &Error| matches!(error.kind(), ErrorKind::Data | ErrorKind::Misfit);
        let first_damage = match check(paths, &declared) {
            Err(error) if is_damage(&error) && !found.files.iter().any(|file| file.is_pipe()) => error,
            outcome => return outcome,
        };

        // A read stops at the first damage, so each file gets a read of its own.
        let mut report = CheckReport { files: found.files.len() as u64, ..CheckReport::default() };
        for file in &found.files {
            match check(std::slice::from_ref(&file.path), &Declarations::default()) {
                Ok(intact) => report.records += intact.records,
                Err(error) if is_damage(&error) => {
                    report.damaged_files += 1;
                    report
                        .findings
                        .push(Finding::of_file(file.name().to_string(), error.message().to_owned()));
                }
                Err(error) => return Err(error),
            }
        }
        if report.findings.is_empty() {
            return Err(first_damage);
        }
        if self.options.schema.is_some() {
            self.monitor()
                .note("the schema is applied once the damaged files are mended or removed".to_owned());
        }
        Ok(report)
    }

    /// For an input that is open already, or has no files.
    pub(super) fn check_table(&self, input: Input) -> Result<CheckReport> {
        let declared = self.declared_for([&input])?;
        self.check_rows(input, &declared)
    }

    fn check_rows(&self, input: Input, declared: &Declarations) -> Result<CheckReport> {
        let title = input.title();
        let mut input = self.open_checked(input)?;
        self.with_plan(&mut input, |plan, can_restart| {
            let table = plan.table();
            let mut validator = TableValidator::new(declared, columns_from_text(plan))?;
            let mut demand = plan.demand_all();
            let file_column = demand.columns.len() + demand.hidden.len();
            // Once rows are left out or added, a row's number in its file is no longer known.
            let properties = plan.properties();
            let names_files = table.source.has_files()
                && !table.has_bundles()
                && !properties.chooses_rows
                && !properties.multiplies_rows;
            demand.hidden.extend(names_files.then_some(Hidden::File));

            let files = if table.source.has_files() { table.file_count() as u64 } else { 0 };
            let mut report = CheckReport { files, ..CheckReport::default() };
            let mut breaches = Breaches::default();
            breaches.add_new_features(new_features(plan, &validator, declared));
            let mut rows_before = vec![0; table.files.len().max(1)];
            let pipeline = Pipeline::new(plan, demand)?;
            for batch in self.batches(pipeline, SpillDir::temporary(self.monitor()), can_restart) {
                let batch = batch?;
                let of_one_file = vec![0; batch.num_rows()];
                let files: &[i64] = if names_files {
                    batch.column(file_column).as_primitive::<Int64Type>().values()
                } else {
                    &of_one_file
                };
                let mut start = 0;
                for run in files.chunk_by(|a, b| a == b) {
                    let file = run[0] as usize;
                    let name = if names_files { table.files[file].name().to_string() } else { title.clone() };
                    let mut found = validator.judge(&batch.slice(start, run.len()))?;
                    for breach in &mut found {
                        breach.position.record += rows_before[file];
                    }
                    breaches.add(found, &name, &mut report.findings);
                    rows_before[file] += run.len() as u64;
                    start += run.len();
                }
                report.records += batch.num_rows() as u64;
            }
            for finding in &mut report.findings {
                finding.offset = None;
            }
            let (rulebook, totals) = validator.finish();
            breaches.add_totals(totals);
            breaches.report(&rulebook, &title, &mut report);
            Ok(report)
        })
    }
}

/// The columns in the files that the schema does not list.
fn new_features(plan: &Plan, validator: &TableValidator, declared: &Declarations) -> Vec<String> {
    let columns = plan.schema().fields().iter().enumerate();
    let own = columns.filter(|(column, _)| !plan.is_about_place(*column)).map(|(_, field)| field.name());
    own.filter(|name| declared.has_schema() && !validator.lists(name)).cloned().collect()
}
