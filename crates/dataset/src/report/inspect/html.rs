//! An [`Inspection`] as one page.

use bytesize::ByteSize;
use maud::{Markup, html};
use tfarrow_bridge::{FeatureProfile, FieldProfile, RecordKind};

use super::{Inspection, figures};
use crate::counted;
use crate::report::page::{Bar, fact, frame, histogram};
use crate::suggest::quote_name;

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
        @for found in &profile.features { (missed_media(report, found)) }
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

/// Says how to see the pictures or sounds of a feature that has too few of them to be in the gallery's rows.
fn missed_media(report: &Inspection, feature: &FeatureProfile) -> Markup {
    let Some(first) = feature.kinds.iter().find(|found| matches!(found.kind, "image" | "audio")) else {
        return html! {};
    };
    let is_missed = report.galleries.iter().all(|gallery| gallery.misses(&feature.name).unwrap_or(false));
    if !is_missed || report.record == RecordKind::Event.word() {
        return html! {};
    }
    let count = feature.kinds.iter().filter(|found| found.kind == first.kind).map(|found| found.count).sum();
    let (noun, function) =
        if first.kind == "image" { ("picture", "image_format") } else { ("sound", "audio_channels") };
    let name = quote_name(&feature.name);
    let is_single = !feature.type_name.contains("list");
    let tested = if is_single { format!("{function}({name})") } else { name.to_string() };
    html! {
        p {
            code.name { (feature.name) } " has " (counted(count, noun)) ", but none in the rows that the gallery drew. "
            "Choose its rows with " code { (format!("--where '{tested} IS NOT NULL'")) } "."
        }
    }
}

/// A name that is too long for its cell may break between its words.
fn breakable(name: &str) -> Markup {
    const CHARACTERS_IN_CELL: usize = 40;
    if name.chars().count() <= CHARACTERS_IN_CELL {
        return html! { (name) };
    }
    html! { @for word in name.split_inclusive(['/', '.', '_']) { (word) wbr; } }
}

fn feature(feature: &FeatureProfile, records: u64) -> Markup {
    let bars: Vec<_> = feature
        .histogram
        .iter()
        .map(|bin| Bar { range: [bin.from, bin.to], heights: vec![bin.count as f64] })
        .collect();
    html! {
        tr {
            td { code.name { (breakable(&feature.name)) } small { (feature.type_name) } }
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
