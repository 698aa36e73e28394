//! `dataset_info.json` decides which files belong to a data set, and the files are held to it.

use tfarrow_core::proto::Feature;

use crate::sandbox::{Run, Sandbox, example, file_of, gzip, rows};

const TRAIN: [&str; 2] = ["d/toy-train.tfrecord-00000-of-00002", "d/toy-train.tfrecord-00001-of-00002"];
const TEST: &str = "d/toy-test.tfrecord-00000-of-00001";

fn info(more: &str) -> Vec<u8> {
    let splits =
        r#"[{"name": "train", "shardLengths": ["2", "2"]}, {"name": "test", "shardLengths": ["1"]}]"#;
    format!(r#"{{"name": "toy", {more} "splits": {splits}}}"#).into()
}

fn toy() -> Sandbox {
    Sandbox::with([
        ("d/dataset_info.json", info("")),
        (TEST, rows(0..1)),
        (TRAIN[0], rows(1..3)),
        (TRAIN[1], rows(3..5)),
    ])
}

#[track_caller]
fn finds(check: Run, words: &[&str]) {
    assert_eq!(check.status, Some(1), "{check:?}");
    assert!(words.iter().all(|word| check.stdout.contains(word)), "{check:?}");
}

#[test]
fn a_whole_data_set_passes_and_has_its_splits() {
    let sandbox = toy();
    sandbox.write("d/label.labels.txt", b"cat\n");
    assert_eq!(sandbox.run("check d").stderr, "");
    assert_eq!(sandbox.ids("d"), [0, 1, 2, 3, 4]);
    assert_eq!(sandbox.ids("d --split train"), [1, 2, 3, 4]);
    sandbox.sql("SELECT id FROM 'd' WHERE split = 'test'").prints(&["id", "0"]);
    assert_eq!(sandbox.run("head d/*-train*").stderr, "");
}

#[test]
fn a_missing_split_is_named_unless_the_input_leaves_it_out() {
    let sandbox = toy();
    std::fs::remove_file(sandbox.path(TEST)).unwrap();
    for inputs in ["d", ".", "d/toy-*", "*/*"] {
        sandbox.run(&format!("head {inputs}")).says(&["warning", TEST, "missing"]).ok();
        finds(sandbox.run(&format!("check {inputs}")), &[TEST, "1 missing shard"]);
    }
    for inputs in ["d/*-train*", "d/toy-train.tfrecord@2", TRAIN[0]] {
        sandbox.run(&format!("check {inputs}")).ok();
    }
}

#[test]
fn a_shard_has_as_many_records_as_are_listed() {
    for count in [0, 1, 3] {
        let sandbox = toy();
        sandbox.write(TRAIN[1], &rows(3..3 + count));
        let words = [TRAIN[1], &format!("record {count}"), "lists 2 records"];
        for inputs in ["d", "d/*-train*", "d/toy-train.tfrecord@2", TRAIN[1]] {
            sandbox.sql(&format!("SELECT count(*) FROM '{inputs}'")).fails(1, &words);
            finds(sandbox.run(&format!("check {inputs}")), &words);
        }
        for command in ["convert d -o out.parquet", "inspect d", "index d", "schema d"] {
            sandbox.run(command).fails(1, &words);
        }
        assert_eq!(sandbox.ids("d --limit 2"), [0, 1]);
        assert_eq!(sandbox.ids("d --on-corrupt skip"), Vec::from_iter(0..3 + count));
        sandbox.json("d --on-corrupt skip").says(&words);
    }
}

#[test]
fn a_shard_that_is_read_in_ranges_is_counted_too() {
    let record = example([("id", Feature::int64s([1])), ("x", Feature::bytes([vec![0; 100_000]]))]);
    for listed in [299, 300, 301] {
        let info =
            format!(r#"{{"name": "toy", "splits": [{{"name": "test", "shardLengths": [{listed}]}}]}}"#);
        let sandbox =
            Sandbox::with([("d/dataset_info.json", info.into()), (TEST, file_of(vec![record.clone(); 300]))]);
        let run = sandbox.run_with("sql --format csv --threads 4", &["SELECT count(x) n FROM 'd'"]);
        match listed {
            300 => _ = run.prints(&["n", "300"]),
            _ => run.fails(1, &[TEST, "record 300", &format!("lists {listed}")]),
        }
    }
}

#[test]
fn files_that_are_not_listed_stay_out_with_a_warning() {
    let sandbox = toy();
    sandbox.write("d/toy-train.tfrecord-00000-of-00008", &rows(8..9));
    sandbox.write(&format!("{}.gz", TRAIN[0]), &gzip(&rows(1..3)));
    for inputs in ["d", "d/toy-*"] {
        assert_eq!(sandbox.ids(inputs), [0, 1, 2, 3, 4]);
    }
    sandbox.run("head d").says(&["warning: d/toy-train.tfrecord-00000-of-00008", "does not list"]);
    finds(sandbox.run("check d"), &["00000-of-00008"]);
    assert_eq!(sandbox.ids("d/toy-train.tfrecord-00000-of-00008"), [8]);
}

#[test]
fn a_data_set_in_two_formats_is_read_in_one() {
    let sandbox = toy();
    for shard in [TEST, TRAIN[0], TRAIN[1]] {
        sandbox.run(&format!("convert {shard} -o one.parquet --overwrite")).ok();
        sandbox.write(&shard.replace("tfrecord", "parquet"), &sandbox.read("one.parquet"));
    }
    sandbox.write(
        "d/dataset_info.json",
        &info(r#""fileFormat": "parquet", "alternativeFileFormats": ["tfrecord"],"#),
    );
    assert_eq!(sandbox.ids("d"), [0, 1, 2, 3, 4]);
    sandbox.run("check d").ok();

    for shard in &[TEST, TRAIN[0], TRAIN[1]] {
        std::fs::remove_file(sandbox.path(shard)).unwrap();
    }
    assert_eq!(sandbox.ids("d"), [0, 1, 2, 3, 4]);
}

#[test]
fn templates_and_the_first_versions_name_the_shards_too() {
    let template = r#"{"name": "toy", "splits": [{"name": "a", "shardLengths": ["1", "1"],
        "filepathTemplate": "{SPLIT}/part{SHARD_INDEX}"}]}"#;
    let sandbox = Sandbox::with([("d/dataset_info.json", template.into()), ("d/a/part00000", rows(0..1))]);
    finds(sandbox.run("check d"), &["d/a/part00001: this shard is missing"]);

    let first = r#"{"name": "toy", "splits": [{"name": "train", "numShards": "2"}, {"name": "test", "numShards": "1"}]}"#;
    let sandbox = Sandbox::with([("d/dataset_info.json", first.into()), (TEST, rows(0..7))]);
    finds(sandbox.run("check d"), &["7 intact records; no damage; 2 missing shards"]);
}

#[test]
fn only_a_tfds_manifest_has_a_say_and_a_broken_one_is_reported() {
    let sandbox = toy();
    sandbox.write("d/dataset_info.json", br#"{"splits": {"train": {"num_examples": 9}}}"#);
    sandbox.run("check d").ok();
    sandbox.write("d/dataset_info.json", &info("")[..40]);
    finds(sandbox.run("check d"), &["d/dataset_info.json: this is not JSON"]);
}

#[cfg(unix)]
#[test]
fn listed_shards_count_even_if_they_are_links_to_one_file() {
    let sandbox =
        Sandbox::with([("d/dataset_info.json", info("")), (TEST, rows(0..1)), ("blob", rows(1..3))]);
    for shard in &TRAIN {
        std::os::unix::fs::symlink("../blob", sandbox.path(shard)).unwrap();
    }
    std::os::unix::fs::symlink("d", sandbox.path("latest")).unwrap();
    assert_eq!(sandbox.ids("d latest"), [0, 1, 2, 1, 2]);
}
