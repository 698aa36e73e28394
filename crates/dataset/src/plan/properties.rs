//! What others need to know of a list of steps. It needs no schema, so a bad pair of options is refused at once.

use super::{Pick, Step};

/// Whether, and how, the rows of each input file can be made apart from those of the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ByFile {
    /// In any order, and in any process.
    Independently,
    /// In any order, once the rows of all files have been counted for a sample.
    AfterCounting,
    /// One file after another, until a limit is reached.
    InTurn,
    /// The rows of the files are mixed, or are numbered more than once.
    Never,
}

/// How a data set is split into train, test and the like.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DataSplits {
    /// The routing column that has each row's split, even if a projection has left it out.
    pub column: String,
    /// The splits that its files belong to or that the column is marked with, sorted. There are none if only the values of the column tell.
    pub names: Vec<String>,
    /// Whether the option `split`, or a filter on the column, says which of them are meant.
    pub is_chosen: bool,
    /// Whether a filter does, so that some of `names` may have no rows.
    pub(crate) is_filtered: bool,
}

/// What is true of a plan's rows. All but its [splits](Self::splits) is true whatever table it is bound to.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// How the files can be read apart.
    pub by_file: ByFile,
    /// Whether each row is one row of the table with all its values, so that a record's bytes can stand for it.
    pub keeps_records: bool,
    /// Whether a row of the table can become several.
    pub multiplies_rows: bool,
    /// Whether it may leave out rows, or give them in another order.
    pub chooses_rows: bool,
    /// Whether a step names a column.
    pub reads_columns: bool,
    /// Whether the user has said how many rows there are at most.
    pub has_row_count: bool,
    /// The number of its rows, if they are only the first of the input.
    pub first_rows: Option<u64>,
    /// The index and the count of each of its shards.
    pub shards: Vec<(u32, u32)>,
    /// Its conditions as one. A stored loader state has a digest of this text, so its form is fixed.
    pub condition: String,
    /// All its SQL, in which a hint looks for a name that should have been quoted.
    pub sql: String,
    pub(super) splits: Option<DataSplits>,
}

impl Properties {
    /// Those of a plan with these steps.
    pub fn of(steps: &[Step]) -> Self {
        let mut properties = Self {
            by_file: ByFile::Independently,
            keeps_records: true,
            multiplies_rows: false,
            chooses_rows: false,
            reads_columns: false,
            has_row_count: false,
            first_rows: None,
            shards: Vec::new(),
            condition: String::new(),
            sql: String::new(),
            splits: None,
        };
        for step in steps {
            properties.add(step);
        }
        properties
    }

    /// The data set's splits and the column that carries them. Only a plan whose table is open has any.
    pub fn splits(&self) -> Option<&DataSplits> {
        self.splits.as_ref()
    }

    /// Whether its rows and columns are just those of its table.
    pub fn is_whole_table(&self) -> bool {
        self.keeps_records && !self.chooses_rows
    }

    fn add(&mut self, step: &Step) {
        match step {
            Step::Shard(shard) => {
                self.choose_rows(ByFile::Independently);
                self.shards.push((shard.index, shard.count));
            }
            Step::Filter(condition) => {
                self.chooses_rows = true;
                self.reads_columns = true;
                self.sql += &format!("{condition} ");
                // A condition may end in a comment, which a new line ends.
                self.condition = if self.condition.is_empty() {
                    condition.clone()
                } else {
                    format!("({}\n) AND ({condition}\n)", self.condition)
                };
            }
            Step::Pick(Pick::Numbers(_)) => {
                self.choose_rows(ByFile::Never);
                self.has_row_count = true;
            }
            Step::Pick(Pick::Sample { sample, .. }) => {
                self.choose_rows(ByFile::AfterCounting);
                self.has_row_count |= sample.exact_rows().is_some();
            }
            Step::Shuffle { .. } => self.choose_rows(ByFile::Never),
            Step::Limit(rows) => {
                if !self.chooses_rows {
                    self.first_rows = Some(*rows);
                }
                self.choose_rows(ByFile::InTurn);
                self.has_row_count = true;
            }
            Step::Unnest(_) => {
                self.change_columns();
                self.multiplies_rows = true;
            }
            Step::Set(assignment) => {
                self.change_columns();
                self.sql += &format!("{} ", assignment.expression);
            }
            Step::Project(_) => self.change_columns(),
        }
    }

    /// For a step that goes by the numbers of the rows, and by itself would allow `by_file`.
    fn choose_rows(&mut self, by_file: ByFile) {
        self.chooses_rows = true;
        self.by_file = if self.by_file == ByFile::Independently { by_file } else { ByFile::Never };
    }

    fn change_columns(&mut self) {
        self.keeps_records = false;
        self.reads_columns = true;
    }
}
