//! Rows by number and by chance. Every way to get them must give the same ones.

use std::fs::File;
use std::time::{Duration, SystemTime};

use tfarrow_core::proto::Feature;

use crate::sandbox::{ROW_BYTES, Run, Sandbox, example, file_of, gzip, rows};

/// The ids from 0 to 999, stored in each way that is read differently.
const COPIES: [&str; 6] = ["plain", "indexed", "zipped", "single", "grouped", "table.parquet"];

fn copies() -> Sandbox {
    let sandbox =
        Sandbox::with([("plain/a", rows(0..400)), ("plain/b", Vec::new()), ("plain/c", rows(400..1000))]);
    for output in [
        "indexed/ --format tfrecord --index",
        "zipped/ --format tfrecord --compression gzip",
        "single/ --format array_record",
        "grouped/ --format array_record --group-size 64",
        "table.parquet",
    ] {
        sandbox.run(&format!("convert plain -o {output}")).ok();
    }
    sandbox
}

#[test]
fn rows_come_in_the_order_asked_for_however_they_are_stored() {
    let sandbox = copies();
    for copy in COPIES {
        assert_eq!(
            sandbox.ids(&format!("{copy} --rows 999,3,398-401,3,400")),
            [999, 3, 398, 399, 400, 401, 3, 400]
        );
        assert_eq!(sandbox.ids(&format!("{copy} --where id%7=0 --rows 100,2 --limit 1")), [700]);
        sandbox.json(&format!("{copy} --rows 5,990-1005")).fails(1, &["there is no row 1000", "1000 rows"]);
    }
    sandbox.run("head plain --rows 0-11 --columns id --format csv").ok().lines().nth(12).unwrap();
    let run = sandbox.run("head plain --rows 401 --provenance --columns _file,_record --format csv");
    run.prints(&["_file,_record", "plain/c,1"]);
    for wrong in ["3-1", "1,,2", "-1", "x"] {
        sandbox.run(&format!("head plain --rows={wrong}")).fails(2, &["such as 257,3,149-151"]);
    }
    sandbox.json("zipped --rows 0-18446744073709551615").fails(1, &["there is no row 1000"]);
}

/// SplitMix64, from its definition.
fn split_mix(mut state: u64) -> impl Iterator<Item = u64> {
    std::iter::repeat_with(move || {
        state = state.wrapping_add(0x9e3779b97f4a7c15);
        let mut z = state;
        z = (z ^ (z >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
        z = (z ^ (z >> 27)).wrapping_mul(0x94d049bb133111eb);
        z ^ (z >> 31)
    })
}

/// `ids` in the order of the keys that `plan/random.rs` defines. `purpose` is 0 for a sample and 1 for a shuffle.
fn by_key(ids: impl IntoIterator<Item = i64>, seed: u64, purpose: usize) -> Vec<(u64, i64)> {
    let mut keyed: Vec<_> = split_mix(split_mix(seed).nth(purpose).unwrap()).zip(ids).collect();
    keyed.sort_unstable();
    keyed
}

fn sample_of(ids: impl IntoIterator<Item = i64>, seed: u64, keep: impl Fn(usize, u64) -> bool) -> Vec<i64> {
    let keyed = by_key(ids, seed, 0).into_iter().enumerate();
    let mut kept: Vec<_> =
        keyed.filter(|(rank, (key, _))| keep(*rank, *key)).map(|(_, (_, id))| id).collect();
    kept.sort_unstable();
    kept
}

fn shuffled(ids: impl IntoIterator<Item = i64>, seed: u64) -> Vec<i64> {
    by_key(ids, seed, 1).into_iter().map(|(_, id)| id).collect()
}

#[test]
fn samples_and_shuffles_are_the_documented_ones_however_the_rows_are_stored() {
    assert_eq!(split_mix(1234567).next(), Some(6457827717110365317));
    let sandbox = copies();
    let forty = sample_of(0..1000, 7, |rank, _| rank < 40);
    let quarter = sample_of(0..1000, 7, |_, key| key < 1 << 62);
    for copy in COPIES {
        let ids = |options: &str| sandbox.ids(&format!("{copy} --seed 7 {options}"));
        assert_eq!(ids("--sample 40"), forty);
        assert_eq!(ids("--sample 25% --threads 1"), quarter);
        assert_eq!(ids("--shuffle"), shuffled(0..1000, 7));
        assert_eq!(ids("--shuffle --limit 9"), shuffled(0..1000, 7)[..9]);
        assert_eq!(ids("--sample 40 --shuffle"), shuffled(forty.clone(), 7));
        assert_eq!(ids("--sample 5 --where id>=500"), sample_of(500..1000, 7, |rank, _| rank < 5));
        assert_eq!((ids("--sample 5000").len(), ids("--sample 100%").len()), (1000, 1000));
        assert_eq!((ids("--sample 0").len(), ids("--sample 0%").len()), (0, 0));
        for (amount, expected) in [("40", &forty), ("25%", &quarter)] {
            sandbox.run(&format!("convert {copy} --seed 7 --sample {amount} -o {copy}-{amount}/")).ok();
            assert_eq!(&sandbox.ids(&format!("{copy}-{amount}")), expected);
        }
    }
    let mut piped = sandbox.command(&["convert", "-", "--sample=40", "--seed=7", "-o", "piped/"]);
    Run::of(&mut piped, gzip(&rows(0..1000))).ok();
    assert_eq!(sandbox.ids("piped"), forty);
    for wrong in ["0.1", "101%", "NaN%"] {
        sandbox.run(&format!("head plain --sample {wrong}")).fails(2, &["a sample is"]);
    }
}

#[test]
fn tablesample_and_inspect_take_the_same_sample() {
    let sandbox = copies();
    let forty = sample_of(0..1000, 7, |rank, _| rank < 40);
    let late = forty.iter().filter(|id| **id > 500);
    let expected = format!("{},{}", late.clone().count(), late.sum::<i64>());
    for from in ["'plain'", "'zipped' z", "t", "t AS u", "read_tfrecord('single')"] {
        let query = format!(
            "SELECT count(*) n, sum(id) s FROM {from} TABLESAMPLE (40 ROWS) REPEATABLE (7) WHERE id > 500"
        );
        sandbox.run_with("sql --format csv -t t=grouped", &[&query]).prints(&["n,s", &expected]);
    }
    let count = |from: &str| format!("(SELECT count(*) FROM {from})");
    let quarter = sample_of(0..1000, 7, |_, key| key < 1 << 62).len();
    let counts = [
        "'plain' TABLESAMPLE (3 ROWS)",
        "'plain' TABLESAMPLE (4 ROWS)",
        "'plain'",
        "'plain' TABLESAMPLE BERNOULLI (25) REPEATABLE (7)",
        "(SELECT id FROM 'plain' WHERE id < 50) TABLESAMPLE (6 ROWS)",
        "(SELECT id FROM 'plain') TABLESAMPLE (0 PERCENT)",
    ];
    let query = format!("SELECT concat_ws(' ', {}) AS n", counts.map(count).join(", "));
    sandbox.sql(&query).prints(&["n", &format!("3 4 1000 {quarter} 6 0")]);
    sandbox.sql("SELECT * FROM (SELECT 1) TABLESAMPLE (1 ROWS) REPEATABLE (1)").fails(1, &["no fixed order"]);

    for copy in ["plain", "zipped", "grouped"] {
        let run = sandbox.run(&format!("inspect {copy} --sample 40 --seed 7 --json"));
        let report: serde_json::Value = serde_json::from_str(run.ok()).unwrap();
        assert_eq!((&report["records"], &report["is_selection"]), (&40.into(), &true.into()));
        assert_eq!(report["features"][0]["values"]["max"], forty[39]);
    }
}

#[test]
fn a_shuffle_past_its_memory_is_the_same_shuffle_and_copies_the_bytes() {
    // The last field is unknown, and would not survive decoding.
    let record = |id: i64| {
        let blob = vec![0xff; 2000 + id as usize % 7 * 1000];
        [example([("id", Feature::int64s([id])), ("blob", Feature::bytes([blob]))]), vec![0x78, 1]].concat()
    };
    let sandbox = Sandbox::with([("d", file_of((0..6000).map(record)))]);
    for threads in [1, 2] {
        sandbox.run(&format!("convert d --shuffle --seed 3 --memory-limit 32MiB --threads {threads} -o out/s.tfrecord --overwrite")).ok();
        assert!(sandbox.read("out/s.tfrecord") == file_of(shuffled(0..6000, 3).into_iter().map(record)));
    }
    assert_eq!(
        (sandbox.list(""), sandbox.list("out")),
        (vec!["d".into(), "out".into()], vec!["s.tfrecord".into()])
    );
    let backwards = sandbox.ids("d --rows 3000-5999,0-5999 --where blob<>'' --memory-limit 32MiB");
    assert_eq!(backwards, Vec::from_iter((3000..6000).chain(0..6000)));
}

#[test]
fn an_index_that_does_not_fit_is_an_error_and_never_a_wrong_record() {
    let sandbox = Sandbox::with([("d", rows(0..5))]);
    let line = |record: usize| format!("{} {ROW_BYTES}\n", record * ROW_BYTES);
    let fourth = |index: String| {
        sandbox.write("d.idx", index.as_bytes());
        sandbox.run("head d --rows 3 --columns id --format csv")
    };
    fourth((0..5).map(line).collect()).prints(&["id", "3"]);
    fourth(format!("\u{feff}{}\r\n", (0..5).map(line).collect::<String>().replace('\n', "\r\n")))
        .prints(&["id", "3"]);
    for records in [&[0, 1, 2, 3][..], &[0, 1, 2, 3, 4, 5], &[0, 1, 3, 2, 4], &[1, 2, 3, 4], &[]] {
        fourth(records.iter().copied().map(line).collect())
            .fails(1, &["d.idx", "does not fit", "--overwrite"]);
    }
    fourth("<html>".into()).fails(1, &["d.idx", "line 1"]);
    fourth(format!("0 20\n20 20\n40 20\n60 {}\n", 5 * ROW_BYTES - 60)).fails(1, &["record 3"]);

    // In another order the file has the same size, and a record of the same size where the second was.
    let sized = |lengths: [usize; 4]| {
        file_of(lengths.map(|length| example([("x", Feature::bytes([vec![b'a'; length]]))])))
    };
    let short = sized([0; 4]).len() / 4;
    sandbox.write("e", &sized([short, 1, 0, 0]));
    sandbox.run("index e").ok();
    sandbox.write("e", &sized([0, 0, 1, short]));
    File::open(sandbox.path("e.idx"))
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(60))
        .unwrap();
    sandbox.run("head e --rows 1").fails(1, &["e.idx", "written again"]);
}

#[test]
fn only_the_records_that_are_taken_need_be_intact() {
    let mut file = rows(0..9);
    file[4 * ROW_BYTES + 20] ^= 1;
    let sandbox = Sandbox::with([("d", file)]);
    assert_eq!(sandbox.ids("d --rows 8,3"), [8, 3]);
    sandbox.json("d --rows 4").fails(1, &["record 4 at byte 188", "checksum"]);
    assert_eq!(sandbox.ids("d --rows 4,7 --on-corrupt skip"), [5, 8]);
}
