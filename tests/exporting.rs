//! `--partition-by` and `--skip-existing`. `tests/python/test_exports.py` has other readers, and a kill.

use std::fs::File;
use std::time::{Duration, SystemTime};

use tfarrow_core::proto::Feature;

use crate::sandbox::{Sandbox, example, file_of, rows};

#[test]
fn partitions_are_written_in_every_format_and_beside_splits() {
    let sandbox = Sandbox::with([("d/a", rows(0..50)), ("d/b", rows(50..90))]);
    let outputs =
        ["{}/", "{}/x.csv", "{}/x@2.arrow", "{}/ --format tfrecord --index", "{}/ --splits a=50,b=50"];
    for (nth, output) in outputs.iter().enumerate() {
        let folder = format!("out{nth}");
        let output = output.replace("{}", &folder);
        sandbox.run(&format!("convert d --set k=id%3 --partition-by k -o {output}")).ok();
        let query = format!("SELECT count(DISTINCT id) AS n, bool_and(k = id % 3) AS ok FROM '{folder}'");
        sandbox.sql(&query).prints(&["n,ok", "90,true"]);
    }
    assert_eq!(sandbox.list("out0"), ["k=0", "k=1", "k=2"]);
    assert_eq!(sandbox.ids("out3/k=1"), Vec::from_iter((1..90).step_by(3)));
}

#[test]
fn partitions_replace_only_their_own_names() {
    let sandbox = Sandbox::with([("d", rows(0..3)), ("out/id=1/notes.txt", b"mine".to_vec())]);
    sandbox.run("convert d --partition-by id -o out/").ok();
    sandbox.run("convert d --partition-by id -o out/ --limit 1").fails(1, &["--overwrite"]);
    sandbox.run("convert d --partition-by id -o out/ --limit 2 --overwrite").says(&["id=2"]).ok();
    assert_eq!(sandbox.list("out/id=1"), ["notes.txt", "part-00000.parquet"]);
    assert_eq!(sandbox.list("out/id=2"), ["part-00000.parquet"]);
}

#[test]
fn what_cannot_name_a_folder_is_refused_and_leaves_nothing() {
    let record = example([
        ("id", Feature::int64s([1])),
        ("list", Feature::int64s([1, 2])),
        ("bytes", Feature::bytes([[0xff]])),
        ("long", Feature::bytes(["x".repeat(300)])),
    ]);
    let sandbox = Sandbox::with([("d", file_of([record]))]);
    let keys =
        [("list", "one value"), ("bytes", "not text"), ("long", "too long"), ("id,id", "two"), ("di", "id")];
    for (key, words) in keys {
        let run = sandbox.run(&format!("convert d --partition-by {key} -o out/"));
        assert!(matches!(run.says(&[words]).status, Some(1 | 2)), "{key}");
        assert_eq!(sandbox.list(""), ["d"]);
    }
}

#[test]
fn new_files_keep_the_schema_or_the_run_says_why_not() {
    let sandbox = Sandbox::with([("in/a", rows(0..2))]);
    let convert = || sandbox.run("convert in -o out/ --skip-existing");
    convert().ok();
    sandbox.write("in/b", &file_of([example([("id", Feature::int64s([2]))])]));
    convert().says(&["skipped 1 input"]).ok();
    sandbox.json("out/b.parquet").prints(&[r#"{"id":2,"name":null}"#]);

    sandbox.write("in/c", &file_of([example([("id", Feature::floats([0.5]))])]));
    convert().fails(1, &["cannot keep the schema", "\"id\""]);
    assert_eq!(sandbox.list("out"), ["a.parquet", "b.parquet"]);
    sandbox.write("in/c", &rows(3..4));
    convert().ok();
    assert_eq!(sandbox.ids("out"), [0, 1, 2, 3]);
}

#[test]
fn an_input_that_is_newer_than_output_with_no_ledger_takes_the_flag() {
    let sandbox = Sandbox::with([("in/a", rows(0..2)), ("in/b", rows(2..4))]);
    sandbox.run("convert in -o out/ --format tfrecord").ok();
    sandbox.write("in/b", &rows(7..9));
    let file = File::options().write(true).open(sandbox.path("in/b")).unwrap();
    file.set_modified(SystemTime::now() + Duration::from_secs(60)).unwrap();
    sandbox.run("convert in -o out/ --format tfrecord --skip-existing").fails(1, &["other rows", "in/b"]);
    assert_eq!(sandbox.ids("out"), [0, 1, 2, 3]);
    sandbox.run("convert in -o out/ --format tfrecord --skip-existing --overwrite").ok();
    assert_eq!(sandbox.ids("out"), [0, 1, 7, 8]);
    for more in ["-o x.parquet", "-o x/ --limit 1", "-o x/ --shuffle", "-o x/ --shard 0/2"] {
        sandbox.run(&format!("convert in --skip-existing {more}")).fails(2, &["--skip-existing"]);
    }
}
