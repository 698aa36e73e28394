//! The scalars of event logs as curves, and the runs' hyperparameters.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::PathBuf;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Float64Type, Int64Type};
use arrow::util::display::array_value_to_string;
use maud::{Markup, html};
use tfarrow_bridge::events::View;

use crate::exec::stream_locally;
use crate::find::Found;
use crate::plan::Pipeline;
use crate::report::page::{ends_of_axis, with_axes};
use crate::{Result, Selection, Session, counted, source};

/// A page draws the tags and the runs that come first, up to so many.
const MOST_TAGS: usize = 120;
const MOST_RUNS: usize = 24;
/// A curve is kept as up to this many stretches.
const STRETCHES: usize = 200;
/// The side of a drawing, in its own units.
const SIDE: f64 = 1000.0;

#[derive(Debug, Clone, Default)]
pub(super) struct Runs {
    /// Those that are drawn, in the order in which they were met.
    names: Vec<String>,
    /// By tag, and by the run's position in `names`.
    curves: BTreeMap<String, BTreeMap<usize, Curve>>,
    undrawn_runs: BTreeSet<String>,
    has_undrawn_tags: bool,
    /// The names, and then a row for each run.
    hparams: Vec<Vec<String>>,
}

/// A step and its value.
type Point = (i64, f64);

/// The lowest and the highest point of each stretch of points, so that no spike is lost.
#[derive(Debug, Clone, Default)]
pub(super) struct Curve {
    stretches: Vec<[Point; 2]>,
    /// A stretch has two to the power of this many points.
    doublings: u32,
    points: u64,
    /// The first point and the last.
    ends: Option<[Point; 2]>,
    not_finite: u64,
}

fn joined([low, high]: [Point; 2], [other_low, other_high]: [Point; 2]) -> [Point; 2] {
    [if other_low.1 < low.1 { other_low } else { low }, if other_high.1 > high.1 { other_high } else { high }]
}

impl Curve {
    pub(super) fn add(&mut self, point: Point) {
        if !point.1.is_finite() {
            self.not_finite += 1;
            return;
        }
        if self.points >> self.doublings == STRETCHES as u64 {
            self.stretches = self.stretches.as_chunks().0.iter().map(|&[a, b]| joined(a, b)).collect();
            self.doublings += 1;
        }
        match self.stretches.get_mut((self.points >> self.doublings) as usize) {
            Some(stretch) => *stretch = joined(*stretch, [point; 2]),
            None => self.stretches.push([point; 2]),
        }
        self.ends.get_or_insert([point; 2])[1] = point;
        self.points += 1;
    }

    fn drawn_points(&self) -> Vec<Point> {
        let mut points: Vec<_> = self.stretches.iter().chain(&self.ends).flatten().copied().collect();
        points.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        points.dedup();
        points
    }
}

impl Session {
    pub(super) fn runs(&self, inputs: &[PathBuf], found: &Found) -> Result<Runs> {
        let mut options = self.options.clone();
        options.read_logs(Some(View::Scalars));
        let columns = Some(["run", "tag", "step", "value", "superseded"].map(str::to_owned).into());
        let selection = Selection { columns, ..Selection::default() };
        let plan = self.plan_of(self.opener.open(inputs, &options)?).then(&selection.steps()?)?;
        let mut runs = Runs::default();
        for batch in stream_locally(Pipeline::new(&plan, plan.demand_all())?, self.opener.threads) {
            runs.add_scalars(&batch?);
        }
        let hparams = source::hparams(found, &self.opener.opening(&options))?;
        if hparams.num_columns() > 1 {
            runs.hparams
                .push(hparams.schema_ref().fields().iter().map(|field| field.name().clone()).collect());
            for row in 0..hparams.num_rows() {
                let cells = hparams.columns().iter().map(|column| array_value_to_string(column, row));
                runs.hparams.push(cells.collect::<Result<_, _>>()?);
            }
        }
        Ok(runs)
    }
}

/// Neighbouring runs get hues that are far apart.
fn colour(run: usize) -> String {
    format!("color:hsl({} 70% {}%)", (215 + 137 * run) % 360, 48 - 8 * (run / 8))
}

impl Runs {
    /// As in TensorBoard, what a restarted run has superseded is not drawn.
    fn add_scalars(&mut self, rows: &RecordBatch) {
        let [runs, tags] = [0, 1].map(|column| rows.column(column).as_string::<i64>());
        let steps = rows.column(2).as_primitive::<Int64Type>();
        let values = rows.column(3).as_primitive::<Float64Type>();
        let superseded = rows.column(4).as_boolean();
        for row in (0..rows.num_rows()).filter(|&row| !superseded.value(row) && values.is_valid(row)) {
            let name = runs.value(row);
            let tag = tags.value(row);
            let run = self.names.iter().rposition(|known| known == name).unwrap_or(self.names.len());
            if run == MOST_RUNS {
                if !self.undrawn_runs.contains(name) {
                    self.undrawn_runs.insert(name.to_owned());
                }
                continue;
            }
            self.names.extend((run == self.names.len()).then(|| name.to_owned()));
            if !self.curves.contains_key(tag) && self.curves.len() < MOST_TAGS {
                self.curves.insert(tag.to_owned(), BTreeMap::new());
            }
            match self.curves.get_mut(tag) {
                Some(curves) => curves.entry(run).or_default().add((steps.value(row), values.value(row))),
                None => self.has_undrawn_tags = true,
            }
        }
    }

    pub(super) fn to_html(&self) -> Markup {
        html! {
            @if !self.curves.is_empty() {
                h2 { "Scalars by step" }
                div.legend {
                    @for (run, name) in self.names.iter().enumerate() { span { b style=(colour(run)) { "━ " } code { (name) } } }
                    @if !self.undrawn_runs.is_empty() {
                        small { "Not drawn: " (counted(self.undrawn_runs.len() as u64, "more run")) }
                    }
                    @if self.has_undrawn_tags { small { "Only the first " (MOST_TAGS) " tags are drawn" } }
                }
                div.curves { @for (tag, curves) in &self.curves { (chart(tag, curves, &self.names)) } }
            }
            @if let Some((names, rows)) = self.hparams.split_first() {
                h2 { "Hyperparameters" }
                div.scroll { table {
                    thead { tr { @for name in names { th { (name) } } } }
                    tbody { @for row in rows { tr { @for cell in row { td { code { (cell) } } } } } }
                } }
            }
        }
    }
}

/// The curves over one pair of axes. Their keys are positions in `names`.
pub(super) fn chart(tag: &str, curves: &BTreeMap<usize, Curve>, names: &[String]) -> Markup {
    let drawn: Vec<_> = curves.iter().map(|(run, curve)| (*run, curve.drawn_points())).collect();
    let extremes = |of: fn(&Point) -> f64| {
        let all = drawn.iter().flat_map(|(_, points)| points).map(of);
        all.map(|own| [own; 2]).reduce(|[min, max], [own, _]| [min.min(own), max.max(own)])
    };
    let steps = extremes(|point| point.0 as f64);
    let values = extremes(|point| point.1);
    // Halves cannot overflow.
    let scaled = |own: f64, [min, max]: [f64; 2]| {
        if min < max { SIDE * ((own / 2.0 - min / 2.0) / (max / 2.0 - min / 2.0)) } else { SIDE / 2.0 }
    };
    let chart = steps.zip(values).map(|(steps, values)| {
        let outline = |points: &[Point]| {
            let mut path = "M".to_owned();
            for &(step, value) in points {
                _ = write!(path, "{:.0} {:.0} ", scaled(step as f64, steps), SIDE - scaled(value, values));
            }
            // A single point then shows as a dot.
            path + "h0"
        };
        let drawing = html! {
            svg viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" role="img" {
                @for (run, points) in drawn.iter().filter(|(_, points)| !points.is_empty()) {
                    path style={ (colour(*run)) @if points.len() == 1 { ";stroke-width:6" } } d=(outline(points)) {
                        title { (names[*run]) }
                    }
                }
            }
        };
        with_axes(drawing, ends_of_axis(steps), ends_of_axis(values))
    });
    let not_finite: u64 = curves.values().map(|curve| curve.not_finite).sum();
    html! {
        figure {
            figcaption {
                code.name { (tag) }
                @if not_finite > 0 { " " small.bad { (not_finite) " NaN or infinite, not drawn" } }
            }
            @if let Some(chart) = chart { (chart) }
        }
    }
}
