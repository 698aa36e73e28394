//! From what the user names to the files that are read.

mod folders;
mod other_formats;

use tfarrow_core::proto::Feature;

use crate::sandbox::{Run, Sandbox, example, file_of, gzip, rows};

fn shards() -> Sandbox {
    Sandbox::with([
        ("d/train-00000-of-00002", rows(0..2)),
        ("d/train-00001-of-00002", gzip(&rows(2..4))),
        ("d/val/part-0", rows(4..6)),
    ])
}

#[test]
fn every_spelling_gives_its_files_in_path_order() {
    let sandbox = shards();
    let cases = [
        ("d", 0..6),
        ("d/", 0..6),
        ("d/train-*", 0..4),
        ("d/train@2", 0..4),
        ("*/v?l", 4..6),
        ("**/part-[0-9]", 4..6),
        ("d/val d/train@2", 0..6),
    ];
    for (inputs, ids) in cases {
        assert_eq!(sandbox.ids(inputs), Vec::from_iter(ids), "{inputs}");
    }
    assert_eq!(sandbox.ids(&format!("file://{}", sandbox.path("d/val").display())), [4, 5]);
}

#[test]
fn a_path_that_exists_is_taken_literally() {
    let sandbox = Sandbox::with([("a[1]/x@2", rows(0..1)), ("a1/x@2", rows(1..2))]);
    for inputs in ["a[1]", "a[1]/x@2", "a[1]/x*"] {
        assert_eq!(sandbox.ids(inputs), [0]);
    }
}

#[test]
fn a_file_that_two_inputs_name_is_read_once() {
    shards().run("head d d/val/part-0 ./d/val").says(&["read once"]).ok();
    assert_eq!(shards().ids("d d/val/part-0 ./d/val").len(), 6);
}

#[test]
fn nothing_to_read_is_an_error() {
    let sandbox = Sandbox::with([("empty/_SUCCESS", vec![])]);
    sandbox.run("head no-*").fails(1, &["no-*: no file matches"]);
    sandbox.run("head nope").fails(1, &["nope: no such file"]);
    sandbox.run("head empty").fails(1, &["empty: the folder has no data files"]);
}

#[test]
fn sidecars_are_passed_over_with_a_note_if_they_hold_records() {
    let sandbox = shards();
    for name in ["d/_SUCCESS", "d/.x.crc", "d/info.json", "d/README", "d/labels.csv", "d/.git/config"] {
        sandbox.write(name, b"nothing that is a record");
    }
    sandbox.run("head d").says(&["passed over 3 other files"]).ok();
    sandbox.write("d/_temporary/part-9", &rows(8..9));
    sandbox.run("head d").says(&["_temporary/part-9 holds records"]);
    assert_eq!((sandbox.ids("d").len(), sandbox.ids("d/_temporary/part-9")), (6, vec![8]));
    sandbox.write("d/val/part-1", b"<html>Not found</html>");
    sandbox.run("head d").fails(1, &["part-1", "HTML"]);
}

#[test]
fn a_missing_shard_is_a_warning_unless_it_was_asked_for_or_left_out() {
    let sandbox = Sandbox::with([("d/t-00000-of-00003", rows(0..1)), ("d/t-00002-of-00003", rows(2..3))]);
    for inputs in ["d", "d/t-*"] {
        sandbox
            .run(&format!("head {inputs}"))
            .says(&["warning: d/t-00001-of-00003: this shard is missing"])
            .ok();
    }
    sandbox.run("head d/t@3").fails(1, &["d/t-00001-of-00003"]);
    assert_eq!(sandbox.run("head d/t-0000[02]*").stderr, "");
}

#[test]
fn folders_become_columns_and_never_take_a_features_name() {
    let clash = file_of([example([("day", Feature::bytes(["own"])), ("_file", Feature::int64s([1]))])]);
    let sandbox = Sandbox::with([
        ("d/day=9/to=a%2Fb/p", clash.clone()),
        ("d/day=10/to=__HIVE_DEFAULT_PARTITION__/p", clash),
    ]);
    let run = sandbox.run("head d --format csv --provenance");
    let expected = "_file,day,_file_,_record,_offset,day_,to\n\
        1,own,d/day=10/to=__HIVE_DEFAULT_PARTITION__/p,0,0,10,\n1,own,d/day=9/to=a%2Fb/p,0,0,9,a/b\n";
    assert_eq!(run.ok(), expected);
    assert_eq!(sandbox.sql("SELECT max(day_) AS m FROM 'd'").ok(), "m\n10\n");
}

#[test]
fn standard_input_is_read_in_any_compression() {
    let sandbox = Sandbox::with([]);
    let run = |arguments: &[&str], bytes| Run::of(&mut sandbox.command(arguments), bytes);
    assert_eq!(run(&["head", "-", "--format", "csv"], gzip(&rows(0..2))).ok(), "id,name\n0,n0\n1,n1\n");
    assert_eq!(run(&["sql", "SELECT sum(id) AS s FROM '-'", "--format", "csv"], rows(0..5)).ok(), "s\n10\n");
}

#[test]
fn empty_files_hold_no_records() {
    let sandbox = Sandbox::with([("d/a", vec![]), ("d/b.gz", gzip(b""))]);
    assert_eq!(sandbox.sql("SELECT count(*) AS n FROM 'd'").ok(), "n\n0\n");
    sandbox.run("convert d -o out.parquet").ok();
    assert_eq!(sandbox.sql("SELECT count(*) AS n FROM 'out.parquet'").ok(), "n\n0\n");
}

#[test]
fn a_series_of_any_claimed_length_is_counted_exactly() {
    let sandbox = Sandbox::with([("d/t-000000-of-999999", rows(0..1)), ("d/t-000005-of-999999", rows(1..2))]);
    for (input, others) in [("d", 999_996), ("d/t-*", 999_996), ("d/t-0000??-of-*", 97)] {
        let missing = format!("t-000001-of-999999: this shard is missing, with {others} others");
        sandbox.run(&format!("head {input}")).says(&[&missing]).ok();
    }
    let report = sandbox.run("check d").stdout;
    assert!(
        report.contains("with 989997 more of its series")
            && report.contains("no damage; 999,997 missing shards")
    );
}
