//! An [`Inspection`] as one page. maud escapes all that is spliced in, so the data stays text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytesize::ByteSize;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tfarrow_bridge::{Bin, FeatureProfile, FieldProfile};

use super::Inspection;
use super::gallery::{BoundingBox, Picture};
use crate::counted;

/// Even a mistake in escaping could not run or fetch anything.
const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

pub(super) fn page(report: &Inspection) -> Markup {
    let profile = &report.profile;
    let compression: Vec<_> = report.compression.keys().map(String::as_str).collect();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (report.title) " · tfarrow inspect" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (report.title) }
                dl {
                    (fact("Records", profile.records))
                    (fact("Kind", report.record))
                    (fact("Files", report.files))
                    (fact("Size", ByteSize(report.bytes).display().si()))
                    (fact("Compression", compression.join(", ")))
                    @if let Some(sizes) = profile.record_bytes { (fact("Bytes in a record", sizes)) }
                }
                @if report.gallery.pictures().len() > 0 {
                    h2 { "Sample images" }
                    div.gallery { @for found in report.gallery.pictures() { (picture(found)) } }
                }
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
            }
        }
    }
}

fn fact(name: &str, value: impl std::fmt::Display) -> Markup {
    html! { div { dt { (name) } dd { (value.to_string()) } } }
}

fn picture(picture: &Picture) -> Markup {
    let place = |BoundingBox { x, y, .. }: &BoundingBox| {
        let [left, top, width, height] = [x.0, y.0, x.1 - x.0, y.1 - y.0].map(|share| 100.0 * share);
        format!("left:{left:.2}%;top:{top:.2}%;width:{width:.2}%;height:{height:.2}%")
    };
    html! {
        figure {
            div.frame {
                img src={ "data:image/" (picture.format) ";base64," (BASE64_STANDARD.encode(&picture.bytes)) } alt=(picture.caption);
                @for found in &picture.boxes {
                    div.box style=(place(found)) { @if let Some(label) = &found.label { span { (label) } } }
                }
            }
            figcaption { (picture.caption) }
        }
    }
}

fn feature(feature: &FeatureProfile, records: u64) -> Markup {
    html! {
        tr {
            td { code.name { (feature.name) } small { (feature.type_name) } }
            td.number { (feature.presence(records)) }
            td { @for line in feature.summary() { div { (line) } } }
            td { (histogram(&feature.histogram, feature.values.is_none())) }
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

fn histogram(bins: &[Bin], is_of_sizes: bool) -> Markup {
    let tallest = bins.iter().map(|bin| bin.count).max().unwrap_or(0) as f64;
    let unit = if is_of_sizes { " bytes" } else { "" };
    html! {
        @if bins.len() > 1 {
            svg viewBox={ "0 0 " (bins.len()) " 40" } preserveAspectRatio="none" role="img" {
                @for (index, bin) in bins.iter().enumerate().filter(|(_, bin)| bin.count > 0) {
                    @let height = (40.0 * bin.count as f64 / tallest).max(1.0);
                    rect x=(index) y=(format!("{:.1}", 40.0 - height)) width="0.88" height=(format!("{height:.1}")) {
                        title { (bin.from) " up to " (bin.to) (unit) ": " (bin.count) }
                    }
                }
            }
        }
    }
}

fn fields(nodes: &[FieldProfile]) -> Markup {
    html! { ul { @for node in nodes { li { (node.to_string()) @if !node.fields.is_empty() { (fields(&node.fields)) } } } } }
}
