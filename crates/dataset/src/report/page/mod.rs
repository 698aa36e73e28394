//! What the pages of reports have in common. maud escapes all that is spliced in, so the data stays text.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use tfarrow_bridge::short_number;

use crate::sink::{Permission, Staging, Supersedes};
use crate::source::Inputs;
use crate::store::Place;
use crate::{Result, Session};

/// Even a mistake in escaping could not run or fetch anything.
const POLICY: &str = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'";
/// The height of a histogram, in its own units.
const HEIGHT: f64 = 40.0;

/// The place of a page, which is claimed before the work that fills it.
pub(super) struct StagedPage {
    staging: Staging,
    name: PathBuf,
    place: Place,
}

impl Session {
    /// `html` has the path, and whether a file there may be replaced.
    pub(super) fn stage_page(
        &self,
        html: Option<(&Path, bool)>,
        inputs: Inputs,
    ) -> Result<Option<StagedPage>> {
        let Some((path, overwrite)) = html else { return Ok(None) };
        let place = Place::parse_output(path, &self.options)?;
        let (staging, name) =
            Staging::file(&place, Supersedes::Nothing, Permission { overwrite, inputs }, self.monitor())?;
        Ok(Some(StagedPage { staging, name, place }))
    }
}

impl StagedPage {
    pub(super) fn write(self, page: &str) -> Result<()> {
        self.staging.write(&self.name, |sink| {
            sink.write_all(page.as_bytes()).map_err(|error| self.place.fault(error))
        })?;
        self.staging.commit()
    }
}

pub(super) fn frame(title: &str, command: &str, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · tfarrow " (command) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { h1 { (title) } (content) }
        }
    }
}

pub(super) fn fact(name: &str, value: impl Display) -> Markup {
    html! { div { dt { (name) } dd { (value.to_string()) } } }
}

/// `drawing` with the values at the ends of its two axes.
pub(super) fn with_axes(drawing: Markup, [left, right]: [String; 2], [bottom, top]: [String; 2]) -> Markup {
    html! {
        div.chart {
            div.y { span { (top) } span { (bottom) } }
            (drawing)
            div.x { span { (left) } span { (right) } }
        }
    }
}

/// One bin of a histogram, with a height for each table that is drawn.
pub(super) struct Bar {
    pub(super) range: [f64; 2],
    pub(super) heights: Vec<f64>,
}

/// The bars of several tables lie over each other. `show` puts a height into words.
pub(super) fn histogram(bars: &[Bar], unit: &str, show: impl Fn(f64) -> String) -> Markup {
    let [first, .., last] = bars else { return html! {} };
    let tallest = bars.iter().flat_map(|bar| bar.heights.iter().copied()).fold(0.0, f64::max);
    let drawing = html! {
        svg viewBox={ "0 0 " (bars.len()) " " (HEIGHT) } preserveAspectRatio="none" role="img" {
            @for (index, Bar { range, heights }) in bars.iter().enumerate() {
                @for (side, &own) in heights.iter().enumerate().filter(|(_, own)| **own > 0.0) {
                    @let height = (HEIGHT * own / tallest).max(1.0);
                    rect class=[(heights.len() > 1).then_some(["a", "b"][side])] x=(index) y=(format!("{:.1}", HEIGHT - height))
                        width="0.88" height=(format!("{height:.1}")) {
                        title { (range[0] + 0.0) " up to " (range[1] + 0.0) (unit) ": " (show(own)) }
                    }
                }
            }
        }
    };
    let ends = [first.range[0], last.range[1]];
    let sizes = ends.map(|end| ByteSize(end as u64).display().si().to_string());
    let ends =
        if unit == " B" && sizes[0] != sizes[1] { sizes } else { ends_of_axis(ends).map(|end| end + unit) };
    with_axes(drawing, ends, [String::new(), show(tallest)])
}

/// Short, unless the two would then read alike.
pub(super) fn ends_of_axis(ends: [f64; 2]) -> [String; 2] {
    let short = ends.map(short_number);
    if short[0] == short[1] { ends.map(|end| (end + 0.0).to_string()) } else { short }
}
