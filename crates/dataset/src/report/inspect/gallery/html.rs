//! A gallery as part of a page, and the same pictures and players as cells of a notebook's table.

use std::collections::BTreeSet;

use arrow::array::{Array, RecordBatch};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use maud::{Markup, html};

use super::boxes::{BoundingBox, boxes};
use super::columns::{Leaf, Leaves, Medium, label_text, value_at};
use super::picture::{Drawing, Drawn, draw, is_plainly_broken};
use super::sound::{Clip, clip};
use super::{Gallery, episode, spread};
use crate::report::names::words_of;
use crate::{Result, counted};

const MOST_PICTURES: usize = 48;
const MOST_SOUNDS: usize = 12;
const MOST_EPISODES: usize = 4;
/// The most columns of pictures, of sounds, and of frames.
const MOST_COLUMNS: usize = 6;
const FRAMES: usize = 8;
const FRAMES_IN_CELL: usize = 4;
/// In pixels: the longest side of a picture that was made smaller, and the most height that it gets on the page.
const PICTURE_SIDE: usize = 224;
const FRAME_SIDE: usize = 128;
/// A smaller picture is shown with sharp pixels.
const BLURRED_SIDE: usize = 100;
/// A notebook is saved with its previews, so their cells stop at about this size.
const PREVIEW_BYTES: usize = 6 << 20;

impl Gallery {
    pub(in crate::report::inspect) fn to_html(&self) -> Markup {
        let sections = self.sections().unwrap_or_else(|error| html! { p.bad { "No gallery: " (error) } });
        html! {
            (sections)
            @if let Some(first) = self.failures.first() {
                p.bad { "Not in the gallery: " (counted(self.failures.len() as u64, "record")) " that could not be decoded, such as " (first) }
            }
        }
    }

    /// Whether none of its rows has a picture or a sound in the feature `name`, and other rows may.
    pub(in crate::report::inspect) fn misses(&self, name: &str) -> Result<bool> {
        let words = words_of(name);
        let leaves = Leaves::of(&self.rows)?;
        for (leaf, _) in leaves.media(&self.sql)? {
            // A stored feature and its column differ in their separators, and in what is around them.
            if leaf.words.ends_with(&words)
                || leaf.words.starts_with(&words)
                || words.starts_with(&leaf.words)
            {
                let values = leaf.column.flatten()?.1;
                if values.logical_null_count() < values.len() {
                    return Ok(false);
                }
            }
        }
        Ok(((self.places.len() + self.failures.len()) as u64) < self.total)
    }

    fn sections(&self) -> Result<Markup> {
        let leaves = Leaves::of(&self.rows)?;
        let mut pictures = Vec::new();
        let mut cameras = Vec::new();
        let mut sounds = Vec::new();
        for (leaf, medium) in leaves.media(&self.sql)? {
            let counts = (0..self.places.len()).map(|row| Ok(leaf.items(row)?.values.len()));
            let has_several = counts.collect::<Result<Vec<_>>>()?.iter().any(|&count| count > 1);
            match medium {
                Medium::Sound => sounds.push(leaf),
                Medium::Picture if leaf.is_stepwise || has_several => cameras.push(leaf),
                Medium::Picture => pictures.push(leaf),
            }
        }
        Ok(
            html! { (self.pictures(&leaves, &pictures)?) (self.sounds(&leaves, &sounds)?) (self.episodes(&leaves, &cameras)?) },
        )
    }

    /// Says how many rows of how many are shown, and which columns.
    fn heading(&self, title: &str, shown: usize, columns: &[&Leaf]) -> Markup {
        let names: Vec<_> = columns.iter().take(MOST_COLUMNS).map(|leaf| leaf.name()).collect();
        html! {
            h2 {
                (title) " "
                small {
                    (shown) " of " (counted(self.total, "row"))
                    @if (shown as u64) < self.total { ", from all over the data" }
                    @if let [name] = names[..] { " · " code { (name) } }
                    @if columns.len() > names.len() { " · " (names.len()) " of " (columns.len()) " columns" }
                }
            }
        }
    }

    fn caption(&self, label: Option<&Leaf>, row: usize, details: &[String]) -> Result<Markup> {
        let label = label.map(|leaf| label_text(leaf, row)).transpose()?;
        Ok(html! {
            figcaption {
                @if let Some(label) = label.filter(|label| !label.is_empty()) { span.label { (label) } " " }
                span.place { (self.places[row]) }
                @for detail in details { " · " span { (detail) } }
            }
        })
    }

    fn pictures(&self, leaves: &Leaves, columns: &[&Leaf]) -> Result<Markup> {
        if columns.is_empty() || self.places.is_empty() {
            return Ok(html! {});
        }
        let shown = &columns[..columns.len().min(MOST_COLUMNS)];
        let with_boxes = shown.iter().position(|leaf| leaf.name() == "image/encoded").unwrap_or(0);
        let label = leaves.label();
        let rows = spread(self.places.len(), MOST_PICTURES / shown.len());
        let mut figures = Vec::new();
        for &row in &rows {
            for (position, leaf) in shown.iter().enumerate() {
                let value = value_at(&leaf.items(row)?, 0)?;
                let drawn = draw(&value, &leaves.shape_beside(leaf, row)?, PICTURE_SIDE)?;
                let boxes = if position == with_boxes { boxes(leaves, row)? } else { Vec::new() };
                let mut details = Vec::from_iter(leaves.file_name(leaf, row)?);
                if shown.len() > 1 {
                    details.push(leaf.name().to_owned());
                }
                if let Ok(Drawing { size, note, .. }) = &drawn {
                    details.push(format!("{}×{}", size.width, size.height));
                    details.extend(note.clone());
                }
                figures
                    .push(html! { figure { (stage(&drawn, &boxes)) (self.caption(label, row, &details)?) } });
            }
        }
        Ok(
            html! { (self.heading("Pictures", rows.len(), columns)) div.gallery { @for figure in figures { (figure) } } },
        )
    }

    fn sounds(&self, leaves: &Leaves, columns: &[&Leaf]) -> Result<Markup> {
        if columns.is_empty() || self.places.is_empty() {
            return Ok(html! {});
        }
        let shown = &columns[..columns.len().min(MOST_COLUMNS)];
        let label = leaves.label();
        let rows = spread(self.places.len(), MOST_SOUNDS / shown.len());
        let mut figures = Vec::new();
        for &row in &rows {
            for leaf in shown {
                let items = leaf.items(row)?;
                let clip = clip(&value_at(&items, 0)?, leaves.rate(leaf, row)?)?;
                let mut details = Vec::from_iter(leaves.file_name(leaf, row)?);
                if shown.len() > 1 {
                    details.push(leaf.name().to_owned());
                }
                if items.values.len() > 1 {
                    details.push(format!("the first of {}", items.values.len()));
                }
                if clip.as_ref().is_ok_and(|clip| clip.is_cut) {
                    details.push("only its start".to_owned());
                }
                figures.push(html! {
                    figure {
                        @match &clip { Ok(clip) => (player(clip)), Err(why) => div.placeholder { (why) } }
                        (self.caption(label, row, &details)?)
                    }
                });
            }
        }
        Ok(
            html! { (self.heading("Sounds", rows.len(), columns)) div.sounds { @for figure in figures { (figure) } } },
        )
    }

    /// Also for lists of pictures that are no episodes, such as the frames of a video.
    fn episodes(&self, leaves: &Leaves, cameras: &[&Leaf]) -> Result<Markup> {
        let actions = episode::actions(leaves, !cameras.is_empty());
        if (cameras.is_empty() && actions.is_empty()) || self.places.is_empty() {
            return Ok(html! {});
        }
        let has_steps = !actions.is_empty() || cameras.iter().any(|leaf| leaf.is_stepwise);
        let (title, unit) = if has_steps { ("Episodes", "step") } else { ("Lists of pictures", "item") };
        let label = leaves.label();
        let rows = spread(self.places.len(), MOST_EPISODES);
        let mut episodes = Vec::new();
        for &row in &rows {
            let mut frames = 0;
            let mut strips = Vec::new();
            for leaf in cameras.iter().take(MOST_COLUMNS) {
                frames = frames.max(leaf.items(row)?.values.len());
                strips.push(strip(leaves, leaf, row, unit)?);
            }
            let by_step = actions.iter().map(|&leaf| Ok((leaf, episode::by_step(leaf, row, frames)?)));
            let by_step = by_step.collect::<Result<Vec<_>>>()?;
            let steps = by_step.iter().map(|(_, steps)| steps.len()).fold(frames, usize::max);
            let mut titles = episode::instructions(leaves, row)?;
            if titles.is_empty() {
                titles.extend(label.map(|leaf| label_text(leaf, row)).transpose()?);
            }
            episodes.push(html! {
                section.episode {
                    h3 {
                        @for title in titles { span.label { (title) } " " }
                        small { span.place { (self.places[row]) } " · " (counted(steps as u64, unit)) }
                    }
                    @for strip in strips { (strip) }
                    (episode::curves(&by_step))
                }
            });
        }
        Ok(html! { (self.heading(title, rows.len(), cameras)) @for episode in episodes { (episode) } })
    }
}

/// Frames of one camera, from the first to the last, and the first broken ones between them.
fn strip(leaves: &Leaves, leaf: &Leaf, row: usize, unit: &str) -> Result<Markup> {
    let items = leaf.items(row)?;
    let beside = leaves.shape_beside(leaf, row)?;
    let mut broken = Vec::new();
    for step in 0..items.values.len() {
        if is_plainly_broken(&value_at(&items, step)?, &beside) {
            broken.push(step);
        }
    }
    let mut steps = BTreeSet::from_iter(spread(items.values.len(), FRAMES));
    if broken.len() < items.values.len() {
        steps.extend(broken.iter().take(FRAMES));
    }
    Ok(html! {
        code.camera {
            (leaf.name())
            @if !broken.is_empty() { " " span.bad { "no picture in " (counted(broken.len() as u64, unit)) } }
        }
        div.strip {
            @for step in steps {
                @let drawn = draw(&value_at(&items, step)?, &beside, FRAME_SIDE)?;
                figure {
                    (stage(&drawn, &[]))
                    figcaption { (unit) " " (step) @if let Ok(Drawing { note: Some(note), .. }) = &drawn { " · " (note) } }
                }
            }
            @if items.values.is_empty() { div.placeholder { "no frames" } }
        }
    })
}

/// A picture with its boxes, or a placeholder.
fn stage(drawn: &Drawn, boxes: &[BoundingBox]) -> Markup {
    let drawing = match drawn {
        Ok(drawing) => drawing,
        Err(why) => return html! { div.placeholder { (why) } },
    };
    let place = |BoundingBox { x, y, .. }: &BoundingBox| {
        let [left, top, width, height] =
            [x.0.min(x.1), y.0.min(y.1), (x.1 - x.0).abs(), (y.1 - y.0).abs()].map(|share| 100.0 * share);
        format!("left:{left:.2}%;top:{top:.2}%;width:{width:.2}%;height:{height:.2}%")
    };
    // The frame is exactly as large as the picture, since the boxes are placed in it. A tall one fits a square.
    let size = drawing.size;
    let width = (size.width.saturating_mul(100) / size.height.max(1)).clamp(1, 100);
    html! {
        div.stage {
            div.frame style={ "width:" (width) "%" } {
                (image(drawing, ""))
                @for found in boxes {
                    div.box.bad[found.is_bad()] style=(place(found)) { @if let Some(label) = &found.label { span { (label) } } }
                }
            }
        }
    }
}

fn image(Drawing { format, bytes, size, .. }: &Drawing, style: &str) -> Markup {
    let sharpness = if size.height.max(size.width) < BLURRED_SIDE { "image-rendering:pixelated" } else { "" };
    html! {
        img src={ "data:image/" (format) ";base64," (BASE64_STANDARD.encode(bytes)) }
            alt={ "a picture of " (size.width) " by " (size.height) " pixels" } style={ (style) (sharpness) };
    }
}

fn player(Clip { media_type, bytes, .. }: &Clip) -> Markup {
    html! { audio controls src={ "data:" (media_type) ";base64," (BASE64_STANDARD.encode(bytes)) } {} }
}

/// For each column and each row, the HTML of its pictures and sounds, which is empty if it has none. It needs no style
/// sheet. Shared with the Python package; not a stable interface.
pub fn media_cells(rows: &RecordBatch) -> Result<Vec<Vec<String>>> {
    const STYLE: &str = "display:inline-block;height:72px;max-width:144px;object-fit:contain;margin:1px;";
    let leaves = Leaves::of(rows)?;
    let media = leaves.media("")?;
    let mut cells = vec![vec![String::new(); rows.num_rows()]; rows.num_columns()];
    let mut bytes = 0;
    for (row, (leaf, medium)) in (0..rows.num_rows()).flat_map(|row| media.iter().map(move |own| (row, own)))
    {
        if bytes > PREVIEW_BYTES {
            break;
        }
        let items = leaf.items(row)?;
        let mut shown = Vec::new();
        for index in spread(items.values.len(), if *medium == Medium::Sound { 1 } else { FRAMES_IN_CELL }) {
            let value = value_at(&items, index)?;
            shown.push(match medium {
                Medium::Picture => draw(&value, &leaves.shape_beside(leaf, row)?, FRAME_SIDE)?
                    .map(|drawing| image(&drawing, STYLE)),
                Medium::Sound => clip(&value, leaves.rate(leaf, row)?)?.map(|clip| player(&clip)),
            });
        }
        if shown.is_empty() {
            continue;
        }
        let cell = html! {
            div style="min-width:max-content" title=(leaf.name()) {
                @for own in shown { @match own { Ok(markup) => (markup), Err(why) => { i { (why) } " " } } }
            }
        };
        bytes += cell.0.len();
        cells[leaf.root][row] += &cell.0;
    }
    Ok(cells)
}
