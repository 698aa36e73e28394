//! Leaves unread the row groups of a Parquet file whose statistics rule a filter out.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::RowGroupMetaData;
use tfarrow_bridge::Format;

use super::OtherFormat;

/// Picks the row groups that can have rows for which some filters hold. They still have to be applied.
#[derive(Debug, Clone)]
pub(crate) struct GroupFilter(Arc<PruningPredicate>);

impl OtherFormat {
    /// Whether statistics could say something of `filter`. Those of floats leave NaN out, so they are not used.
    pub(crate) fn has_statistics_for(&self, filter: &Expr) -> bool {
        let has_bounds = |column: &&Column| {
            let data_type = self.schema.field_with_name(&column.name).map(|field| field.data_type());
            data_type.is_ok_and(|data_type| !data_type.is_nested() && !data_type.is_floating())
        };
        self.format == Format::Parquet && !filter.is_volatile() && filter.column_refs().iter().all(has_bounds)
    }

    pub(crate) fn group_filter(&self, state: &dyn Session, filters: &[Expr]) -> Option<GroupFilter> {
        let usable = filters.iter().filter(|filter| self.has_statistics_for(filter));
        let filter = conjunction(usable.cloned().map(unnormalize_col))?;
        let filter =
            state.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(&self.schema)).ok()?).ok()?;
        let predicate =
            PruningPredicateBuilder::new().with_file_schema(Arc::clone(&self.schema)).try_build(filter);
        Some(GroupFilter(Arc::new(predicate.ok()?)))
    }
}

impl GroupFilter {
    /// For each row group, whether it has to be read. `None` if the statistics cannot tell.
    pub(super) fn verdicts(&self, file: &ArrowReaderMetadata) -> Option<Vec<bool>> {
        self.0.prune(&Statistics { file, table: self.0.schema() }).ok()
    }
}

struct Statistics<'a> {
    file: &'a ArrowReaderMetadata,
    table: &'a SchemaRef,
}

impl Statistics<'_> {
    fn groups(&self) -> &[RowGroupMetaData] {
        self.file.metadata().row_groups()
    }

    /// `None` for a column that this file lacks, or has with another type than the table.
    fn converter<'a>(&'a self, column: &'a Column) -> Option<StatisticsConverter<'a>> {
        let converter =
            StatisticsConverter::try_new(&column.name, self.file.schema(), self.file.parquet_schema())
                .ok()?;
        let leaf = converter.parquet_column_index()?;
        // The first writers compared bytes and unsigned integers as if they were signed.
        let is_old = |group: &RowGroupMetaData| {
            group.column(leaf).statistics().is_some_and(|statistics| statistics.is_min_max_deprecated())
        };
        let has_same_type =
            converter.arrow_field().data_type() == self.table.field_with_name(&column.name).ok()?.data_type();
        (has_same_type && !self.groups().iter().any(is_old))
            .then(|| converter.with_missing_null_counts_as_zero(false))
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_mins(self.groups()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_maxes(self.groups()).ok()
    }

    fn num_containers(&self) -> usize {
        self.groups().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.converter(column)?.row_group_null_counts(self.groups()).ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(
            self.groups().iter().map(|group| group.num_rows() as u64),
        )))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
