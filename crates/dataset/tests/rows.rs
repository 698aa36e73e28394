//! `take` against a full read, and the sample and the shuffle against chance. All seeds are fixed.

use std::fs::{self, File};
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;

use tfarrow_core::RecordWriter;
use tfarrow_core::proto::{Example, Feature};
use tfarrow_dataset::arrow::array::{AsArray, RecordBatch, UInt64Array};
use tfarrow_dataset::arrow::compute::{concat_batches, take_record_batch};
use tfarrow_dataset::arrow::datatypes::Int64Type;
use tfarrow_dataset::{Format, OnCorrupt, Output, Plan, ReadOptions, Sample, Selection, Session, Shard};

fn write(path: &Path, ids: std::ops::Range<i64>, random: &mut fastrand::Rng) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut writer = RecordWriter::new(File::create(path).unwrap());
    for id in ids {
        let size = if random.u8(..20) == 0 { random.usize(..150_000) } else { random.usize(..50) };
        let blob = ("blob", Feature::bytes([vec![0x80 | id as u8; size + 1]]));
        let list = random.bool().then(|| ("list", Feature::int64s(0..random.i64(0..5))));
        writer
            .write_record(&Example::from_iter([("id", Feature::int64s([id])), blob].into_iter().chain(list)))
            .unwrap();
    }
}

fn read(session: &Session, table: &Plan, selection: &Selection) -> RecordBatch {
    let all = |batches: tfarrow_dataset::Batches<'_>| {
        let schema = Arc::clone(batches.schema());
        Ok(concat_batches(&schema, &batches.collect::<Result<Vec<_>, _>>()?)?)
    };
    session.read(table, selection, all).unwrap()
}

#[test]
fn take_gives_the_rows_of_a_full_read() {
    for seed in 0..48 {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("source");
        let stored = folder.path().join("stored/");
        let mut next = 0;
        for shard in 0..random.u8(1..5) {
            let count = if shard > 0 && random.u8(..4) == 0 { 0 } else { random.i64(20..90) };
            write(&source.join(format!("day={shard}/part")), next..next + count, &mut random);
            next += count;
        }
        let mut output = Output::new(&stored);
        output.format = Some(if seed % 4 < 2 { Format::TfRecord } else { Format::ArrayRecord });
        output.index = seed % 4 == 1;
        output.options.group_size = NonZeroU32::new(if seed % 4 == 3 { 6 } else { 0 });
        Session::new(ReadOptions::default()).convert([&source], &Selection::default(), &output).unwrap();

        let mut options = ReadOptions::default();
        let mut selection = Selection::default();
        options.provenance = true;
        if seed % 3 == 0 {
            options.on_corrupt = OnCorrupt::Skip;
            let mut files = fs::read_dir(stored.join("day=0")).unwrap().map(|entry| entry.unwrap().path());
            let path = files.find(|path| path.extension().is_none_or(|own| own != "idx")).unwrap();
            let mut bytes = fs::read(&path).unwrap();
            (0..2).for_each(|_| bytes[random.usize(100..700)] ^= 1);
            fs::write(path, bytes).unwrap();
        }
        selection.shard = Shard::default().part(0, random.u32(1..3)).unwrap();
        selection.sample = (random.u8(..4) == 0).then(|| Sample::percent(70.0).unwrap());
        selection.limit = (random.u8(..4) == 0).then(|| random.u64(1..100));
        selection.shuffle = random.bool();
        selection.seed = seed;

        let session = Session::new(options);
        let table = session.table([&stored]).unwrap();
        let all = read(&session, &table, &selection);
        let rows = session.rows(&table, &selection).unwrap();
        let count = all.num_rows() as u64;
        assert_eq!((rows.len(), session.count(&table, &selection).unwrap()), (count, count), "seed {seed}");
        for length in [0, 1, 5, 300] {
            let numbers: Vec<_> = (0..length).map(|_| random.u64(..count)).collect();
            let taken = concat_batches(rows.schema(), &rows.take(&numbers).unwrap()).unwrap();
            assert!(taken == take_record_batch(&all, &UInt64Array::from(numbers)).unwrap(), "seed {seed}");
        }
        assert!(rows.take(&[0, count]).unwrap_err().to_string().contains(&format!("no row {count}")));
    }
}

#[test]
fn rows_of_a_file_that_has_changed_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let session = Session::new(ReadOptions::default());
    let path = folder.path().join("part");
    let random = &mut fastrand::Rng::with_seed(0);
    write(&path, 0..10, random);
    let rows = session.rows(&session.table([&path]).unwrap(), &Selection::default()).unwrap();
    write(&path, 10..30, random);
    assert!(rows.take(&[0]).unwrap_err().to_string().contains("has changed since it was opened"));
}

/// Pearson's statistic for how often each outcome of `selection` on `rows` rows comes up, over many seeds.
fn chi_squared(rows: i64, mut selection: Selection, outcomes: usize) -> f64 {
    const DRAWS: u64 = 2400;
    let folder = tempfile::tempdir().unwrap();
    let session = Session::new(ReadOptions::default());
    write(&folder.path().join("a"), 0..1, &mut fastrand::Rng::with_seed(0));
    write(&folder.path().join("b"), 1..rows, &mut fastrand::Rng::with_seed(0));
    let table = session.table([folder.path()]).unwrap();
    let mut counts = std::collections::HashMap::new();
    selection.columns = Some(vec!["id".into()]);
    for seed in 0..DRAWS {
        selection.seed = seed;
        let ids = read(&session, &table, &selection).column(0).as_primitive::<Int64Type>().values().to_vec();
        *counts.entry(ids).or_insert(0.0) += 1.0;
    }
    assert_eq!(counts.len(), outcomes);
    let expected = DRAWS as f64 / outcomes as f64;
    counts.values().map(|count: &f64| (count - expected).powi(2) / expected).sum()
}

// The bounds are the distribution's 0.1% and 99.9% points, for one degree of freedom less than there are outcomes.

#[test]
fn every_order_is_equally_likely() {
    let mut selection = Selection::default();
    selection.shuffle = true;
    assert!((7.53..49.73).contains(&chi_squared(4, selection, 24)));
}

#[test]
fn every_subset_is_equally_likely() {
    let mut selection = Selection::default();
    selection.sample = Some(Sample::rows(3));
    assert!((5.41..43.82).contains(&chi_squared(6, selection.clone(), 20)));
    selection.sample = Some(Sample::percent(50.0).unwrap());
    assert!((3.48..37.70).contains(&chi_squared(4, selection, 16)));
}
