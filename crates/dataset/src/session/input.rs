//! What an operation reads, before it is opened.

use std::fmt;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatchReader;

use crate::error::redact;
use crate::plan::{Properties, Step};
use crate::{Plan, Result, Selection};

/// Up to this many first rows are shown with a schema from little more than those.
const MOST_GLANCED_ROWS: u64 = 100;

/// What an operation reads. It is made [from](From) paths, globs and URLs, or from a [`Plan`] that is open already.
pub struct Input {
    pub(crate) rows: InputRows,
    /// Those that come after a plan's own.
    pub(crate) steps: Vec<Step>,
    /// How many rows will be shown, if only the first few will.
    pub(super) glance: Option<u64>,
}

pub(crate) enum InputRows {
    Paths(Vec<PathBuf>),
    Plan(Box<Plan>),
    Stream(Box<dyn RecordBatchReader + Send>),
}

impl Input {
    /// Rows from anywhere else. They are read once.
    pub fn from_reader(rows: impl RecordBatchReader + Send + 'static) -> Self {
        Self::new(InputRows::Stream(Box::new(rows)))
    }

    /// Only the selected rows and columns of this input.
    pub fn select(self, selection: &Selection) -> Result<Self> {
        Ok(self.then(selection.steps()?))
    }

    /// This input, with `steps` after its own. Shared with the other tfarrow crates; not a stable interface.
    #[doc(hidden)]
    pub fn then(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.steps.extend(steps);
        self
    }

    /// Shared with the other tfarrow crates; not a stable interface.
    #[doc(hidden)]
    pub fn properties(&self) -> Properties {
        Properties::of(&self.all_steps())
    }

    /// Those of its plan, if it has one, and then its own.
    pub(super) fn all_steps(&self) -> Vec<Step> {
        match &self.rows {
            InputRows::Plan(plan) => [plan.steps(), &self.steps].concat(),
            InputRows::Paths(_) | InputRows::Stream(_) => self.steps.clone(),
        }
    }

    fn new(rows: InputRows) -> Self {
        Self { rows, steps: Vec::new(), glance: None }
    }

    /// For rows that are only looked at, and are not kept.
    pub(super) fn for_showing(self) -> Self {
        Self { glance: self.properties().first_rows.filter(|rows| *rows <= MOST_GLANCED_ROWS), ..self }
    }

    /// Its inputs in a few words, with no secret in them.
    pub(crate) fn title(&self) -> String {
        const NAMED: usize = 3;
        let paths: Vec<_> = match &self.rows {
            InputRows::Paths(paths) => paths.iter().map(PathBuf::as_path).collect(),
            InputRows::Plan(plan) if !plan.table().inputs.is_empty() => {
                plan.table().inputs.iter().map(PathBuf::as_path).collect()
            }
            InputRows::Plan(plan) => plan.table().stored_files().map(|file| file.path.as_path()).collect(),
            InputRows::Stream(_) => return "a table".to_owned(),
        };
        let names: Vec<_> = paths.iter().take(NAMED).map(|path| redact(&path.to_string_lossy())).collect();
        names.join(", ") + if paths.len() > NAMED { ", …" } else { "" }
    }
}

/// Owns the paths that a caller has lent.
pub fn to_paths(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    inputs.into_iter().map(|input| input.as_ref().to_owned()).collect()
}

impl<I: IntoIterator<Item: AsRef<Path>>> From<I> for Input {
    fn from(paths: I) -> Self {
        Self::new(InputRows::Paths(to_paths(paths)))
    }
}

impl From<&Plan> for Input {
    fn from(plan: &Plan) -> Self {
        Self::new(InputRows::Plan(Box::new(plan.clone())))
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input")
            .field("title", &self.title())
            .field("steps", &self.steps)
            .finish_non_exhaustive()
    }
}
