//! The parts of a feature's row on the page that draw its classes and its dimensions.

use maud::{Markup, html};
use tfarrow_bridge::{Classes, Dimension, Dimensions};

/// A bar for each class that is shown.
pub(super) fn classes(classes: &Classes) -> Markup {
    let highest = classes.highest_count().max(1) as f64;
    html! {
        div.classes {
            @for group in classes.shown() {
                @if let Some(heading) = group.heading { small { (heading) } }
                @for class in group.classes {
                    code { (class.short_name()) }
                    div { @if class.count > 0 { div style=(format!("width:{:.1}%", 100.0 * class.count as f64 / highest)) {} } }
                    span.number { (class.count) }
                }
            }
        }
    }
}

/// The first dimensions, and the others behind a fold.
pub(super) fn dimensions(dimensions: &Dimensions) -> Markup {
    let (first, others) = dimensions.shown();
    let table = |rows: &[Dimension]| {
        html! {
            table.dimensions {
                tr { @for heading in dimensions.headings() { th { (heading) } } }
                @for row in rows { tr.bad[row.nans + row.nulls > 0] { @for cell in dimensions.cells(row) { td { (cell) } } } }
            }
        }
    };
    html! {
        (table(first))
        @if !others.is_empty() { details { summary { (others.len()) " more" } (table(others)) } }
    }
}
