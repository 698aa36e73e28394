//! The text that `schema`, `inspect` and `check` print.

use std::io::{self, Write};

use tfarrow_sql::{CheckReport, Description, FeatureProfile, FieldProfile, Inspection, RecordKind};

use crate::cell::{escape, size};
use crate::console::counted;
use crate::grid;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// "3 Example records", from the word for their kind.
fn records(count: u64, word: &str) -> String {
    let kind = RecordKind::from_word(word).unwrap_or_default().name();
    counted(count, &format!("{kind} record"))
}

pub(crate) fn schema(out: &mut impl Write, description: &Description) -> io::Result<()> {
    let Description { record, files, bytes, records_seen, sampled, columns, .. } = description;
    let names: Vec<_> = columns.iter().map(|column| escape(&column.name)).collect();
    let width = names.iter().map(|name| grid::width(name)).filter(|width| *width <= 60).max().unwrap_or(0);
    for (name, column) in names.iter().zip(columns) {
        let padding = " ".repeat(width.saturating_sub(grid::width(name)));
        let source = match column.source.as_str() {
            "feature_list" => "  (feature list)",
            "split" => "  (from file names)",
            "folder" => "  (from folder names)",
            _ => "",
        };
        let declared =
            column.decoded.as_ref().filter(|_| !["examples", "struct"].contains(&column.source.as_str()));
        let declared = declared.map(|_| format!("  ({})", column.type_name)).unwrap_or_default();
        let decoded = column.decoded.as_ref().unwrap_or(&column.type_name);
        writeln!(out, "{name}{padding}  {}{source}", escape(&format!("{decoded}{declared}")))?;
    }
    if record.is_none() && *files == 0 {
        let (columns, rows) = (counted(columns.len() as u64, "column"), counted(*records_seen, "row"));
        return match sampled {
            true => writeln!(out, "\n{columns}\nFrom a sample of {rows}; --infer all reads them all."),
            false => writeln!(out, "\n{columns}; {rows}"),
        };
    }
    write!(
        out,
        "\n{} in {}, {}",
        counted(columns.len() as u64, "column"),
        counted(*files, "file"),
        size(*bytes)
    )?;
    match record.map(|word| records(*records_seen, word)) {
        Some(seen) if *sampled => writeln!(out, "\nFrom a sample of {seen}; --infer all reads them all."),
        Some(all) if description.is_complete => writeln!(out, "; {all}"),
        _ => writeln!(out),
    }
}

pub(crate) fn inspection(out: &mut impl Write, report: &Inspection) -> io::Result<()> {
    let profile = &report.profile;
    let codecs = report.compression.iter().map(|(codec, files)| match report.compression.len() {
        1 => codec.clone(),
        _ => format!("{codec} ({files})"),
    });
    let codecs = codecs.collect::<Vec<_>>().join(", ");
    writeln!(out, "{}, {}; compression: {codecs}", counted(report.files, "file"), size(report.bytes))?;
    write!(out, "{}", records(profile.records, report.record))?;
    profile.record_bytes.iter().try_for_each(|sizes| write!(out, "; bytes in each: {sizes}"))?;
    writeln!(out)?;
    profile.features.iter().try_for_each(|found| feature(out, found, profile.records))?;
    if !profile.fields.is_empty() {
        writeln!(out, "\nProtobuf fields:")?;
    }
    fields(out, &profile.fields, 1)
}

fn feature(out: &mut impl Write, feature: &FeatureProfile, records: u64) -> io::Result<()> {
    let (presence, share) = (feature.presence(records), 100.0 * feature.byte_share);
    writeln!(out, "\n{}  {}", escape(&feature.name), feature.type_name)?;
    let about = if feature.exact { "" } else { "about " };
    writeln!(out, "  in {presence} of records; {share:.1}% of bytes; {about}{} distinct", feature.distinct)?;
    feature.summary().iter().try_for_each(|line| writeln!(out, "  {}", escape(line)))?;
    if feature.histogram.len() > 1 {
        let tallest = feature.histogram.iter().map(|bin| bin.count).max().unwrap_or(1);
        let bar = |count: u64| if count == 0 { '·' } else { BARS[((count * 8 - 1) / tallest) as usize] };
        writeln!(out, "  {}", feature.histogram.iter().map(|bin| bar(bin.count)).collect::<String>())?;
    }
    let at_least = if feature.exact { "" } else { "≥" };
    let frequent = feature
        .notable_values()
        .iter()
        .map(|found| format!("{} ({at_least}{})", escape(&found.value), found.count));
    match frequent.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => Ok(()),
        values => writeln!(out, "  most frequent: {values}"),
    }
}

fn fields(out: &mut impl Write, nodes: &[FieldProfile], depth: usize) -> io::Result<()> {
    nodes.iter().try_for_each(|node| {
        writeln!(out, "{}{node}", "  ".repeat(depth))?;
        fields(out, &node.fields, depth + 1)
    })
}

pub(crate) fn check(out: &mut impl Write, report: &CheckReport, salvaged: bool) -> io::Result<()> {
    for finding in &report.findings {
        write!(out, "{}: ", escape(&finding.file))?;
        if let Some((record, offset)) = finding.record.zip(finding.offset) {
            write!(out, "record {record} at byte {offset}: ")?;
        }
        let extent =
            if finding.bytes > 0 { format!(" ({})", counted(finding.bytes, "byte")) } else { String::new() };
        writeln!(out, "{}{extent}", escape(&finding.cause))?;
    }
    if !report.findings.is_empty() {
        writeln!(out)?;
    }
    write!(out, "{}: {}", counted(report.files, "file"), counted(report.records, "intact record"))?;
    if salvaged {
        write!(out, ", all copied")?;
    }
    match report.faults() {
        0 => write!(out, "; no damage")?,
        faults => write!(out, "; {} in {}", counted(faults, "fault"), counted(report.damaged_files, "file"))?,
    }
    if report.missing_shards > 0 {
        write!(out, "; {}", counted(report.missing_shards, "missing shard"))?;
    }
    writeln!(out)
}
