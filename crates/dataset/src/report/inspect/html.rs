//! An [`Inspection`] as one page.

use bytesize::ByteSize;
use maud::{Markup, html};
use tfarrow_bridge::{FeatureProfile, FieldProfile};

use super::{Inspection, figures};
use crate::counted;
use crate::report::page::{Bar, fact, frame, histogram};

pub(super) fn page(report: &Inspection) -> Markup {
    let profile = &report.profile;
    let compression: Vec<_> = report.compression.keys().map(String::as_str).collect();
    let rows = if report.is_of_records() { "Records" } else { "Rows" };
    let content = html! {
        dl {
            (fact(&format!("{rows}{}", if report.is_selection { " chosen" } else { "" }), profile.records))
            (fact("Kind", report.record))
            @if report.files > 0 {
                (fact("Files", report.files))
                (fact("Size", ByteSize(report.bytes).display().si()))
            }
            @if !compression.is_empty() { (fact("Compression", compression.join(", "))) }
            @if let Some(sizes) = profile.record_bytes { (fact("Bytes in a record", sizes)) }
        }
        @if let Some(runs) = &report.runs { (runs.to_html()) }
        @for gallery in &report.galleries { (gallery.to_html()) }
        @if !profile.features.is_empty() {
            h2 { (counted(profile.features.len() as u64, "feature")) }
            table {
                thead { tr { @for name in ["Feature", "Present", "Values", "Histogram", "Distinct", "Most frequent", "Bytes"] { th { (name) } } } }
                tbody { @for found in &profile.features { (feature(found, profile.records)) } }
            }
        }
        @if !profile.fields.is_empty() {
            h2 { "Protobuf fields" }
            (fields(&profile.fields))
        }
    };
    frame(&report.title, "inspect", content)
}

fn feature(feature: &FeatureProfile, records: u64) -> Markup {
    let bars: Vec<_> = feature
        .histogram
        .iter()
        .map(|bin| Bar { range: [bin.from, bin.to], heights: vec![bin.count as f64] })
        .collect();
    html! {
        tr {
            td { code.name { (feature.name) } small { (feature.type_name) } }
            td.number { (feature.presence(records)) }
            td {
                @for line in feature.summary() { div { (line) } }
                @if let Some(kinds) = feature.mixed_kinds() { div.mixed { (kinds) } }
                @if let Some(fault) = feature.classes.as_ref().and_then(|classes| classes.fault()) { div.bad { (fault) } }
                @if let Some(dimensions) = &feature.dimensions { (figures::dimensions(dimensions)) }
            }
            td {
                @if let Some(classes) = &feature.classes {
                    (figures::classes(classes))
                } @else {
                    (histogram(&bars, if feature.values.is_none() { " B" } else { "" }, |count| count.to_string()))
                }
            }
            td.number { @if !feature.exact { "≈ " } (feature.distinct) }
            td {
                @for frequent in feature.notable_values().iter().take(3) {
                    div.frequent { code { (frequent.value) } small { @if feature.exact { "× " } @else { "× at least " } (frequent.count) } }
                }
            }
            td.number { (format!("{:.1}%", 100.0 * feature.byte_share)) meter value=(feature.byte_share) {} }
        }
    }
}

fn fields(nodes: &[FieldProfile]) -> Markup {
    html! { ul { @for node in nodes { li { (node.to_string()) @if !node.fields.is_empty() { (fields(&node.fields)) } } } } }
}
