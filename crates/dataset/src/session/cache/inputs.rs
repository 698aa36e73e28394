//! Caches several inputs so that they are served when they are read together, and each when it is read alone.
//!
//! The two differ for a TFDS folder, whose description counts only where all the files are of it.

use std::path::PathBuf;

use super::{CacheReport, Filling};
use crate::cache::{Cache, Decoding};
use crate::plan::find_columns;
use crate::session::{InputRows, OpenInput};
use crate::source::{load_declarations, tfds};
use crate::{ErrorKind, Input, Result, Session};

/// Inputs that are decoded in the same way when each is read alone.
struct Alike {
    decoding: Decoding,
    paths: Vec<PathBuf>,
}

impl Session {
    pub(super) fn cache_inputs(
        &self,
        cache: &Cache,
        input: Input,
        columns: Option<&[String]>,
    ) -> Result<CacheReport> {
        let groups = match &input.rows {
            InputRows::Paths(paths) if paths.len() > 1 => self.by_decoding(paths)?,
            _ => Vec::new(),
        };
        let together = match self.open_checked(input) {
            // TFDS folders that describe other features can be read only apart.
            Err(error) if error.kind() == ErrorKind::Usage && groups.len() > 1 => None,
            opened => Some(opened?),
        };
        let are_apart = together.is_none();
        let records = together.as_ref().and_then(|opened| opened.plan.table().records());
        let common = records.map(|records| Decoding::new(&self.options, records.declared()));
        let mut tables: Vec<_> = together.into_iter().collect();
        for group in groups.iter().filter(|group| Some(group.decoding) != common) {
            tables.push(self.open(Input::from(&group.paths))?);
        }
        if are_apart {
            tables.iter().try_for_each(|opened| self.opener.check_types(opened.plan.table()))?;
        }

        let asked: Vec<_> =
            tables.iter().map(|own| columns.map(|names| asked_of(own, &tables, names))).collect();
        let mut reports = Vec::new();
        for (mut opened, asked) in tables.into_iter().zip(asked) {
            let asked = asked.as_deref();
            // The fault of one table is no reason to leave the others out.
            reports.push(
                self.with_plan(&mut opened, |plan, _| Filling::new(self, cache, plan.table(), asked)?.run()),
            );
        }
        let mut reports = reports.into_iter();
        let mut all = reports.next().expect("the inputs are open together or apart")?;
        for report in reports {
            all.add(report?, are_apart);
        }
        Ok(all)
    }

    fn by_decoding(&self, paths: &[PathBuf]) -> Result<Vec<Alike>> {
        let declared = load_declarations(&self.options, self.monitor())?;
        let mut groups = Vec::<Alike>::new();
        for path in paths {
            let mut declared = declared.clone();
            let found = self.find_records(std::slice::from_ref(path));
            let recognised =
                found.and_then(|found| tfds::recognise(&found, &mut declared, &self.options, self.monitor()));
            if recognised.is_err() {
                // It cannot be read alone. Opening all the inputs tells whether it can be read at all.
                return self.monitor().check_cancelled().map(|()| Vec::new());
            }
            let decoding = Decoding::new(&self.options, &declared);
            match groups.iter_mut().find(|group| group.decoding == decoding) {
                Some(group) => group.paths.push(path.clone()),
                None => groups.push(Alike { decoding, paths: vec![path.clone()] }),
            }
        }
        Ok(groups)
    }
}

/// The `names` that are meant for `own`: all but those that only other `tables` have.
fn asked_of(own: &OpenInput, tables: &[OpenInput], names: &[String]) -> Vec<String> {
    let has = |opened: &OpenInput, name: &str| find_columns(opened.plan.table().schema(), name).is_ok();
    let is_meant = |name: &&String| has(own, name) || !tables.iter().any(|other| has(other, name));
    names.iter().filter(is_meant).cloned().collect()
}

impl CacheReport {
    /// Adds a report on other files, or else on other entries for some of the same files.
    fn add(&mut self, other: Self, has_other_files: bool) {
        self.bytes += other.bytes;
        if has_other_files {
            self.files += other.files;
            self.records += other.records;
            self.columns.extend(other.columns);
            self.columns.sort_unstable();
            self.columns.dedup();
        }
        self.files_read = self.files.min(self.files_read + other.files_read);
    }
}
