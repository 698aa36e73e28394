//! Checks a table of any format: that it can be read to its end, and that its rows keep the schema.

use std::cell::Cell;
use std::collections::HashSet;
use std::path::PathBuf;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Int64Type;
use tfarrow_bridge::Declarations;
use tfarrow_bridge::validate::TableValidator;

use super::breaches::Breaches;
use super::images::{ImageSearch, Outcome, starts_with_image};
use super::{CheckReport, Finding};
use crate::exec::SpillDir;
use crate::find::Found;
use crate::plan::{Hidden, Pipeline};
use crate::report::columns_from_text;
use crate::source::load_declarations;
use crate::{Error, ErrorKind, Input, OnCorrupt, OnMismatch, Plan, ReadOptions, Result, Session};

impl Session {
    /// `found` are the files of `paths`.
    pub(super) fn check_table_files(
        &self,
        paths: &[PathBuf],
        found: &Found,
        images: bool,
    ) -> Result<CheckReport> {
        // The schema is what the rows are held to, and not how they are read.
        let options = ReadOptions {
            schema: None,
            environment: None,
            on_corrupt: OnCorrupt::Fail,
            on_mismatch: OnMismatch::Fail,
            ..self.options.clone()
        };
        let declared = load_declarations(&self.options, self.monitor())?;
        let check = |paths: &[PathBuf], declared: &Declarations, images: bool| {
            let plan = self.plan_of(self.opener.open(paths, &options)?);
            self.check_rows(Input::from(&plan), declared, images)
        };
        let is_damage = |error: &Error| matches!(error.kind(), ErrorKind::Data | ErrorKind::Misfit);
        let first_damage = match check(paths, &declared, images) {
            Err(error) if is_damage(&error) && !found.files.iter().any(|file| file.is_pipe()) => error,
            outcome => return outcome,
        };

        // A read stops at the first damage, so each file gets a read of its own.
        let mut report = CheckReport { files: found.files.len() as u64, ..CheckReport::default() };
        let mut intact_files = Vec::new();
        for file in &found.files {
            match check(std::slice::from_ref(&file.path), &Declarations::default(), false) {
                Ok(intact) => {
                    report.records += intact.records;
                    intact_files.push(file.path.clone());
                }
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
        if images {
            report.remarks.push("the images of the damaged files are not decoded".to_owned());
            if !intact_files.is_empty() {
                report.add_images(check(&intact_files, &Declarations::default(), true)?);
            }
        }
        if self.options.schema.is_some() {
            self.monitor()
                .note("the schema is applied once the damaged files are mended or removed".to_owned());
        }
        Ok(report)
    }

    /// For an input that is open already, or has no files.
    pub(super) fn check_table(&self, input: Input, images: bool) -> Result<CheckReport> {
        let declared = self.declared_for([&input])?;
        self.check_rows(input, &declared, images)
    }

    /// Decodes the images in the intact records of `found`. The report has nothing else that counts.
    pub(super) fn check_images_of_records(
        &self,
        found: &Found,
        options: &ReadOptions,
    ) -> Result<CheckReport> {
        let monitor = self.monitor();
        if found.files.iter().any(|file| file.is_pipe()) {
            let error =
                Error::usage("checking the images of records takes two reads, and a pipe gives only one");
            return Err(error.with_hint("save it to a file, or use SQL's `image_error`"));
        }
        let files = self.readable_files(found);
        if files.is_empty() {
            return Ok(CheckReport { image_columns: Some(Vec::new()), ..CheckReport::default() });
        }
        let mut options = options.clone();
        if options.schema.is_some() || !options.types.is_empty() {
            options.on_mismatch = OnMismatch::Skip;
        }
        // What this read skips becomes findings in the other, so it is not warned of as well.
        let earlier_log = monitor.take_log();
        let table = self.opener.open_found(Found { files, missing: Vec::new(), ..found.clone() }, &options);
        let report = table.and_then(|table| {
            self.check_rows(Input::from(&self.plan_of(table)), &Declarations::default(), true)
        });
        monitor.take_log();
        if let Some(log) = earlier_log {
            monitor.add_log(log);
        }
        report
    }

    fn check_rows(&self, input: Input, declared: &Declarations, images: bool) -> Result<CheckReport> {
        let title = input.title();
        let mut input = self.open_checked(input)?;
        self.with_plan(&mut input, |plan, can_restart| {
            let mut known_images = HashSet::new();
            loop {
                let known_images_if_asked = images.then_some(&known_images);
                match self.check_plan(plan, declared, known_images_if_asked, &title, can_restart)? {
                    Outcome::Done(report) => return Ok(*report),
                    Outcome::SearchAgain(columns) => known_images.extend(columns),
                }
            }
        })
    }

    /// One read of `plan`. With `known_images`, which names columns, it also decodes images.
    fn check_plan(
        &self,
        plan: &Plan,
        declared: &Declarations,
        known_images: Option<&HashSet<String>>,
        title: &str,
        can_restart: &Cell<bool>,
    ) -> Result<Outcome> {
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
        let search = known_images.map(|known| ImageSearch::new(plan, &mut demand, known)).transpose()?;

        let files = if table.source.has_files() { table.file_count() as u64 } else { 0 };
        let mut report = CheckReport { files, ..CheckReport::default() };
        let mut breaches = Breaches::default();
        breaches.add_new_features(new_features(plan, &validator, declared));
        let mut rows_before = vec![0; table.files.len().max(1)];
        let validate = |batch: Result<RecordBatch>| {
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
                let name = if names_files { table.files[file].name().to_string() } else { title.to_owned() };
                let mut found = validator.judge(&batch.slice(start, run.len()))?;
                for breach in &mut found {
                    breach.position.record += rows_before[file];
                }
                breaches.add(found, &name, &mut report.findings);
                rows_before[file] += run.len() as u64;
                start += run.len();
            }
            if report.records == 0 {
                report.has_seen_image = starts_with_image(&batch)?;
            }
            report.records += batch.num_rows() as u64;
            Ok(batch)
        };
        let pipeline = Pipeline::new(plan, demand)?;
        let batches = self.batches(pipeline, SpillDir::temporary(self.monitor()), can_restart).map(validate);
        let of_images = match search {
            Some(search) => match search.run(self, batches, title)? {
                Outcome::Done(of_images) => *of_images,
                again => return Ok(again),
            },
            None => {
                for batch in batches {
                    batch?;
                }
                CheckReport::default()
            }
        };
        for finding in &mut report.findings {
            finding.offset = None;
        }
        let (rulebook, totals) = validator.finish();
        breaches.add_totals(totals);
        breaches.report(&rulebook, title, &mut report);
        report.add_images(of_images);
        Ok(Outcome::Done(Box::new(report)))
    }
}

/// The columns in the files that the schema does not list.
fn new_features(plan: &Plan, validator: &TableValidator, declared: &Declarations) -> Vec<String> {
    let columns = plan.schema().fields().iter().enumerate();
    let own = columns.filter(|(column, _)| !plan.is_about_place(*column)).map(|(_, field)| field.name());
    own.filter(|name| declared.has_schema() && !validator.lists(name)).cloned().collect()
}
