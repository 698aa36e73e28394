//! The text that `schema`, `inspect`, `compare`, `check` and `cache` print.

use std::collections::HashSet;
use std::io::{self, Write};

use tfarrow_sql::datafusion::arrow::datatypes::{DataType, Field};
use tfarrow_sql::nested::{item_of, members_of};
use tfarrow_sql::{
    CacheReport, CachedFile, CheckReport, ColumnInfo, ComparedTable, Comparison, Description, EqualRows,
    Exceeded, FeatureDrift, FeatureProfile, FieldProfile, Inspection, Meaning, RecordKind, short_number,
};

use crate::cli::cell::{escape, size};
use crate::cli::console::counted;
use crate::cli::grid;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The most characters of a nested type that `schema` puts on one line.
const LONGEST_TYPE: usize = 100;

/// "3 Example records", from the word for their kind.
fn records(count: u64, word: &str) -> String {
    counted(
        count,
        &RecordKind::from_word(word).map_or("row".to_owned(), |kind| format!("{} record", kind.name())),
    )
}

/// A type with `struct` in place of the members inside it.
fn outer_type(data_type: &DataType) -> String {
    match (data_type, item_of(data_type)) {
        (DataType::Map(..), _) => "map".to_owned(),
        (_, Some(item)) => format!("list<{}>", outer_type(item.data_type())),
        _ => "struct".to_owned(),
    }
}

/// What `field` means, and `with_members` what those do, each in brackets.
fn meaning_of(field: &Field, with_members: bool) -> String {
    fn of_members(field: &Field, prefix: &str) -> String {
        let of_member = |member: &Field| {
            let path = format!("{prefix}{}", member.name());
            let own = Meaning::of(member).map(|meaning| format!("  ({path}: {meaning})"));
            own.unwrap_or_else(|| of_members(member, &format!("{path}.")))
        };
        members_of(field.data_type()).iter().map(AsRef::as_ref).map(of_member).collect()
    }
    match Meaning::of(field) {
        Some(meaning) => format!("  ({meaning})"),
        None if with_members => of_members(field, ""),
        None => String::new(),
    }
}

/// A line for each member below `field`: its name with the branches before it, and its type.
fn branches(field: &Field, indent: &str, lines: &mut Vec<(String, String)>) {
    let members = members_of(field.data_type());
    for (nth, member) in members.iter().enumerate() {
        let (branch, below) =
            if nth + 1 == members.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let is_leaf = members_of(member.data_type()).is_empty();
        let own_type =
            if is_leaf { ColumnInfo::new(member, "").type_name } else { outer_type(member.data_type()) };
        lines.push((format!("{indent}{branch}{}", member.name()), own_type + &meaning_of(member, false)));
        branches(member, &format!("{indent}{below}"), lines);
    }
}

/// The members of a struct have lines of their own if its type is long, and always with `as_tree`.
pub(crate) fn schema(out: &mut impl Write, description: &Description, as_tree: bool) -> io::Result<()> {
    let Description { record, files, bytes, records_seen, sampled, columns, .. } = description;
    let mut lines = Vec::new();
    for (column, field) in columns.iter().zip(description.schema.fields()) {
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
        let is_long = grid::width(decoded) > LONGEST_TYPE;
        let is_tree = (as_tree || is_long) && !members_of(field.data_type()).is_empty();
        let shown = if is_tree { &outer_type(field.data_type()) } else { decoded };
        lines
            .push((column.name.clone(), format!("{shown}{declared}{source}{}", meaning_of(field, !is_tree))));
        if is_tree {
            branches(field, "", &mut lines);
        }
    }
    let width = lines
        .iter()
        .map(|(name, _)| grid::width(&escape(name)))
        .filter(|width| *width <= 60)
        .max()
        .unwrap_or(0);
    for (name, own_type) in lines.iter().map(|(name, own_type)| (escape(name), escape(own_type))) {
        writeln!(out, "{name}{}  {own_type}", " ".repeat(width.saturating_sub(grid::width(&name))))?;
    }
    if record.is_none() && *files == 0 {
        let columns = counted(columns.len() as u64, "column");
        let rows = counted(*records_seen, "row");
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
    let compression = if codecs.is_empty() { codecs } else { format!("; compression: {codecs}") };
    writeln!(out, "{}, {}{compression}", counted(report.files, "file"), size(report.bytes))?;
    let chosen = if report.is_selection { "a selection of " } else { "" };
    write!(out, "{chosen}{}", records(profile.records, report.record))?;
    if let Some(sizes) = &profile.record_bytes {
        write!(out, "; bytes in each: {sizes}")?;
    }
    writeln!(out)?;
    for found in &profile.features {
        feature(out, found, profile.records)?;
    }
    if !profile.fields.is_empty() {
        writeln!(out, "\nProtobuf fields:")?;
    }
    fields(out, &profile.fields, 1)
}

fn feature(out: &mut impl Write, feature: &FeatureProfile, records: u64) -> io::Result<()> {
    let presence = feature.presence(records);
    let share = 100.0 * feature.byte_share;
    writeln!(out, "\n{}  {}", escape(&feature.name), feature.type_name)?;
    let about = if feature.exact { "" } else { "about " };
    writeln!(out, "  in {presence} of records; {share:.1}% of bytes; {about}{} distinct", feature.distinct)?;
    let fault = feature.classes.as_ref().and_then(|classes| classes.fault());
    for line in feature.summary().into_iter().chain(feature.mixed_kinds()).chain(fault) {
        writeln!(out, "  {}", escape(&line))?;
    }
    classes(out, feature)?;
    if feature.histogram.len() > 1 && feature.classes.is_none() {
        let tallest = feature.histogram.iter().map(|bin| bin.count).max().unwrap_or(1);
        let bar = |count: u64| if count == 0 { '·' } else { BARS[((count * 8 - 1) / tallest) as usize] };
        writeln!(out, "  {}", feature.histogram.iter().map(|bin| bar(bin.count)).collect::<String>())?;
    }
    let at_least = if feature.exact { "" } else { "≥" };
    let frequent = feature
        .notable_values()
        .iter()
        .map(|found| format!("{} ({at_least}{})", escape(&found.value), found.count));
    let frequent = frequent.collect::<Vec<_>>().join(", ");
    if !frequent.is_empty() {
        writeln!(out, "  most frequent: {frequent}")?;
    }
    dimensions(out, feature)
}

/// For a label, a line with a bar for each class that is shown.
fn classes(out: &mut impl Write, feature: &FeatureProfile) -> io::Result<()> {
    const LONGEST_BAR: u64 = 24;
    let Some(classes) = &feature.classes else { return Ok(()) };
    let groups = classes.shown();
    let shown = groups.iter().flat_map(|group| &group.classes);
    let width = shown.map(|class| grid::width(&escape(&class.short_name()))).max().unwrap_or(0);
    let highest = classes.highest_count().max(1);
    let digits = highest.to_string().len();
    for group in &groups {
        if let Some(heading) = group.heading {
            writeln!(out, "  {heading}:")?;
        }
        for class in &group.classes {
            let name = escape(&class.short_name());
            let padding = " ".repeat(width - grid::width(&name));
            let bar = "■".repeat((class.count * LONGEST_BAR).div_ceil(highest) as usize);
            writeln!(out, "{}", format!("    {name}{padding}  {:digits$}  {bar}", class.count).trim_end())?;
        }
    }
    Ok(())
}

/// For lists of one length, a table with a row for each dimension that is shown.
fn dimensions(out: &mut impl Write, feature: &FeatureProfile) -> io::Result<()> {
    let Some(dimensions) = &feature.dimensions else { return Ok(()) };
    let (first, others) = dimensions.shown();
    let mut rows = vec![Vec::from_iter(dimensions.headings().into_iter().map(str::to_owned))];
    rows.extend(first.iter().map(|dimension| dimensions.cells(dimension)));
    let width_of = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width_of).collect();
    for row in &rows {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$}")).collect();
        writeln!(out, "    {}", cells.join("  "))?;
    }
    if !others.is_empty() {
        writeln!(out, "    and {} more, which --json and --html have", others.len())?;
    }
    Ok(())
}

fn fields(out: &mut impl Write, nodes: &[FieldProfile], depth: usize) -> io::Result<()> {
    nodes.iter().try_for_each(|node| {
        writeln!(out, "{}{node}", "  ".repeat(depth))?;
        fields(out, &node.fields, depth + 1)
    })
}

/// Where the first of `examples` is, as the end of a sentence.
fn first(examples: &[EqualRows], relation: &str) -> String {
    let first = examples
        .first()
        .map(|[earlier, later]| format!("; the first is {later}, which {relation} {earlier}"));
    escape(&first.unwrap_or_default()).to_string()
}

pub(crate) fn compared_table(out: &mut impl Write, letter: &str, table: &ComparedTable) -> io::Result<()> {
    let rows = counted(table.rows, "row");
    let duplicates = counted(table.duplicates, "duplicate");
    let first = first(&table.duplicate_examples, "repeats");
    writeln!(out, "{letter}: {}: {rows}, {duplicates}{first}", escape(&table.name))
}

pub(crate) fn comparison(out: &mut impl Write, report: &Comparison) -> io::Result<()> {
    compared_table(out, "A", &report.a)?;
    compared_table(out, "B", &report.b)?;
    writeln!(
        out,
        "A has {} of B{}\n",
        counted(report.shared_rows, "row"),
        first(&report.shared_examples, "is")
    )?;
    let names: Vec<_> = report.features.iter().map(|feature| escape(&feature.name)).collect();
    let width = names.iter().map(|name| grid::width(name)).filter(|width| *width <= 60).fold(7, usize::max);
    writeln!(out, "{:width$}  L-infinity  Jensen-Shannon", "feature")?;
    for (name, feature) in names.iter().zip(&report.features) {
        let padding = " ".repeat(width.saturating_sub(grid::width(name)));
        let changes = escape(&changes(feature).join("; "));
        let line = format!(
            "{name}{padding}  {:10.4}  {:14.4}  {changes}",
            feature.l_infinity, feature.jensen_shannon
        );
        writeln!(out, "{}", line.trim_end())?;
    }
    if report.max_drift.is_some() || !report.exceeded.is_empty() {
        writeln!(out)?;
    }
    if let Some(bound) = report.max_drift.filter(|_| report.exceeded.is_empty()) {
        writeln!(out, "No feature differs by more than {bound}, or than the schema allows.")?;
    }
    for together in report.exceeded.chunk_by(|a, b| a.feature == b.feature && a.threshold == b.threshold) {
        let Exceeded { feature, value, threshold, .. } = &together[0];
        let measures = together.iter().map(measured).collect::<Vec<_>>().join(", ");
        match feature {
            Some(feature) => writeln!(out, "Past {threshold}: {} ({measures})", escape(feature))?,
            None => writeln!(out, "Past {threshold}: B has {value:.4} times the rows of A")?,
        }
    }
    Ok(())
}

/// A measure, by the name that its column has in the table of features, and its value.
fn measured(Exceeded { measure, value, .. }: &Exceeded) -> String {
    let name = match *measure {
        "l_infinity" => "L-infinity",
        "jensen_shannon" => "Jensen-Shannon",
        other => other,
    };
    format!("{name} {value:.4}")
}

/// What stands out, in a few words each.
fn changes(feature: &FeatureDrift) -> Vec<String> {
    let (a, b) = match (&feature.a, &feature.b) {
        (Some(a), Some(b)) => (a, b),
        (a, _) => return vec![format!("only in {}", if a.is_some() { "A" } else { "B" })],
    };
    let change = |shares: [f64; 2]| shares.map(|share| format!("{:.1}%", 100.0 * share));
    let mut changes =
        Vec::from_iter(feature.type_changed.then(|| format!("{} → {}", a.type_name, b.type_name)));
    let [before, after] = change(feature.presence);
    changes.extend((before != after).then(|| format!("present in {before} → {after}")));
    if let Some([before, after]) = a.quantiles.zip(b.quantiles).map(|(a, b)| [a.p50, b.p50].map(short_number))
    {
        changes.extend((before != after).then(|| format!("median {before} → {after}")));
    }
    if let Some((value, bin)) = feature.bins.iter().find_map(|bin| Some((bin.value.as_ref()?, bin))) {
        let [before, after] =
            change([0, 1].map(|side| bin.counts[side] as f64 / feature.totals[side] as f64));
        changes.extend((before != after).then(|| format!("{value:?} {before} → {after}")));
    }
    changes.extend((feature.measured_on == "sizes").then(|| "by size".to_owned()));
    changes
}

/// What so many `records` do that break `rule`. With none, it is all records together that do.
fn breach_in_words(rule: &str, records: u64) -> String {
    if records == 0 {
        let what = match rule {
            "presence" => "too few records have it",
            "values" => "too many values are not among the schema's",
            "unique" => "too few or too many distinct values",
            _ => return format!("all records together break the schema's rule {rule:?}"),
        };
        return what.to_owned();
    }
    let what = match rule {
        "type" => "with a value that does not fit its type",
        "presence" => "without it",
        "length" => "with too few or too many values",
        "step_length" => "with a step with too few or too many values",
        "values" => "with a value that the schema does not list",
        "range" => "with a value out of range",
        "finite" => "with NaN or infinity",
        "image" => "with an image that the schema does not allow",
        "environment" => "with it, outside its environment",
        _ => &format!("breaking the schema's rule {rule:?}"),
    };
    format!("{} {what}", counted(records, "record"))
}

pub(crate) fn check(out: &mut impl Write, report: &CheckReport, salvaged: bool) -> io::Result<()> {
    for finding in &report.findings {
        write!(out, "{}: ", escape(&finding.file))?;
        match (finding.record, finding.offset) {
            (Some(record), Some(offset)) => write!(out, "record {record} at byte {offset}: ")?,
            (Some(row), None) => write!(out, "row {row}: ")?,
            _ => {}
        }
        let extent =
            if finding.bytes > 0 { format!(" ({})", counted(finding.bytes, "byte")) } else { String::new() };
        writeln!(out, "{}{extent}", escape(&finding.cause))?;
    }
    if !report.findings.is_empty() {
        writeln!(out)?;
    }
    for broken in report.broken_rules.iter().filter(|broken| broken.rule != "records") {
        writeln!(out, "{}: {}", escape(&broken.feature), breach_in_words(broken.rule, broken.records))?;
    }
    for (heading, names) in [("new", &report.new_features), ("vanished", &report.vanished_features)] {
        if !names.is_empty() {
            writeln!(out, "{heading} features: {}", escape(&names.join(", ")))?;
        }
    }
    checked_images(out, report)?;
    let broken_images: u64 = report.image_columns.iter().flatten().map(|column| column.broken).sum();
    // A record with a broken image can be read, but nobody would call it intact.
    let records = if broken_images > 0 {
        counted(report.records, "record") + " read"
    } else {
        counted(report.records, "intact record")
    };
    write!(out, "{}: {records}", counted(report.files, "file"))?;
    if report.mismatched_records > 0 {
        write!(out, ", {} breaking the schema", indicatif::HumanCount(report.mismatched_records))?;
    }
    if broken_images > 0 {
        write!(out, ", {}", counted(broken_images, "broken image"))?;
    }
    if salvaged {
        let all_pass = report.mismatched_records == 0 && broken_images == 0;
        write!(out, ", {} copied", if all_pass { "all" } else { "the others" })?;
    }
    match report.faults() {
        0 if broken_images > 0 => write!(out, "; no other damage")?,
        0 if report.lacks_images() => write!(out, "; no image was decoded")?,
        0 => write!(out, "; no damage")?,
        faults => write!(out, "; {} in {}", counted(faults, "fault"), counted(report.damaged_files, "file"))?,
    }
    if report.missing_shards > 0 {
        write!(out, "; {}", counted(report.missing_shards, "missing shard"))?;
    }
    if let Some(refused) = refused_by_loader(report) {
        write!(out, "; the loader refuses {refused}{}", if salvaged { ", which salvage keeps" } else { "" })?;
    }
    writeln!(out)
}

/// The values in columns of images that are no damage and still give no pixels.
fn refused_by_loader(report: &CheckReport) -> Option<String> {
    let columns = report.image_columns.as_ref()?;
    let undecoded: u64 = columns.iter().map(|column| column.undecoded).sum();
    let nulls: u64 = columns.iter().map(|column| column.nulls).sum();
    let mut parts = Vec::new();
    parts.extend((undecoded > 0).then(|| counted(undecoded, "image") + " of another format"));
    parts.extend((nulls > 0).then(|| counted(nulls, "NULL")));
    (!parts.is_empty()).then(|| parts.join(" and "))
}

/// Which columns' images were decoded, or else that some could be.
fn checked_images(out: &mut impl Write, report: &CheckReport) -> io::Result<()> {
    let Some(columns) = &report.image_columns else {
        if report.has_seen_image {
            writeln!(out, "the images were not decoded; `--images` does that")?;
        }
        return Ok(());
    };
    for column in columns {
        let broken = indicatif::HumanCount(column.broken);
        write!(out, "{}: {}, {broken} broken", escape(&column.name), counted(column.values, "image"))?;
        if column.undecoded > 0 {
            let undecoded = indicatif::HumanCount(column.undecoded);
            write!(out, ", {undecoded} not decoded (only JPEG, PNG and WebP are)")?;
        }
        if column.nulls > 0 {
            write!(out, "; {}", counted(column.nulls, "NULL"))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// The first few of `names`.
fn some_names(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| escape(name)).collect();
    shown.join(", ") + if names.len() > SHOWN { ", …" } else { "" }
}

pub(crate) fn cache(out: &mut impl Write, report: &CacheReport) -> io::Result<()> {
    let files = counted(report.files, "file");
    let records = counted(report.records, "record");
    let folder = escape(&report.folder.to_string_lossy());
    writeln!(out, "{files} ({} read now), {records}: {} in {folder}", report.files_read, size(report.bytes))?;
    match &report.columns[..] {
        [] => writeln!(out, "no columns"),
        names => writeln!(out, "{}: {}", counted(names.len() as u64, "column"), some_names(names)),
    }
}

pub(crate) fn cached_files(out: &mut impl Write, entries: &[CachedFile]) -> io::Result<()> {
    for CachedFile { file, decoding, records, columns, bytes, is_outdated, .. } in entries {
        let Some(file) = file else {
            writeln!(out, "(damaged, or from another release): {}", size(*bytes))?;
            continue;
        };
        let decoding = if decoding.is_empty() { String::new() } else { format!(" [{}]", escape(decoding)) };
        let state = if *is_outdated { " (outdated)" } else { "" };
        let columns = if columns.is_empty() { "no columns".to_owned() } else { some_names(columns) };
        writeln!(
            out,
            "{}{decoding}{state}: {}, {}; {columns}",
            escape(file),
            counted(*records, "record"),
            size(*bytes)
        )?;
    }
    let bytes = entries.iter().map(|entry| entry.bytes).sum();
    let files: HashSet<_> = entries.iter().filter_map(|entry| entry.file.as_ref()).collect();
    let files = counted(files.len() as u64, "file");
    writeln!(out, "{} for {files}, {}", counted_entries(entries.len() as u64), size(bytes))
}

pub(crate) fn counted_entries(count: u64) -> String {
    format!("{} {}", indicatif::HumanCount(count), if count == 1 { "entry" } else { "entries" })
}
