//! Rows become the kind of record that they were read from, or that `--record` asks for.

use prost::Message;
use tfarrow_core::Raw;
use tfarrow_core::proto::{Example, Feature, SequenceExample};

use super::{records, write};
use crate::sandbox::{Sandbox, example, field, file_of, rows};

/// Writes the table `data` again by every route. `is_same` judges each result by its name.
fn assert_every_route_keeps(data: Vec<u8>, is_same: impl Fn(&Sandbox, &str) -> bool) {
    let sandbox = Sandbox::with([("data", data)]);
    for (name, script) in [
        ("copy", "COPY (SELECT * FROM 'data') TO 'copy.tfrecord'"),
        ("view", "CREATE VIEW v AS SELECT * FROM 'data' LIMIT 9; COPY v TO 'view.tfrecord'"),
        ("table", "CREATE TABLE t AS SELECT * FROM 'data'; COPY t TO 'table.tfrecord'"),
        (
            "parquet",
            "COPY (SELECT * FROM 'data') TO 'a.parquet'; COPY (SELECT * FROM 'a.parquet') TO 'parquet.tfrecord'",
        ),
    ] {
        sandbox.sql(script).ok();
        assert!(is_same(&sandbox, &format!("{name}.tfrecord")), "{name}");
    }
    sandbox.run_with("sql -o query.tfrecord --write-schema s.json", &["SELECT * FROM 'data'"]).ok();
    assert!(is_same(&sandbox, "query.tfrecord"));
    assert_eq!(sandbox.json("query.tfrecord --schema s.json").ok(), sandbox.json("data").ok());
    sandbox.run("convert data -o a.arrow").ok();
    sandbox.run("convert a.arrow -o arrow.tfrecord@1").ok();
    assert!(is_same(&sandbox, "arrow.tfrecord-00000-of-00001"));
}

fn clip() -> SequenceExample {
    SequenceExample::default()
        .with("plain", Feature::int64s([1, 2]))
        .with("both", Feature::bytes(["context"]))
        .with_steps("both", [Feature::floats([0.5])])
        .with_steps("steps", [Feature::int64s([3]), Feature::int64s([4])])
}

#[test]
fn feature_lists_stay_feature_lists_under_their_own_names() {
    assert_every_route_keeps(file_of([clip().encode_to_vec()]), |sandbox, name| {
        records::<SequenceExample>(sandbox, name) == [clip()]
    });
}

#[test]
fn a_feature_list_follows_its_column_unless_an_example_is_asked_for() {
    let sandbox = Sandbox::with([("data", file_of([clip().encode_to_vec()]))]);
    sandbox
        .sql("COPY (SELECT steps AS a, both_list AS b, steps::text c FROM 'data') TO 'renamed.tfrecord'")
        .ok();
    let expected = SequenceExample::default()
        .with_steps("a", [Feature::int64s([3]), Feature::int64s([4])])
        .with_steps("b", [Feature::floats([0.5])])
        .with("c", Feature::bytes(["[3, 4]"]));
    assert_eq!(records::<SequenceExample>(&sandbox, "renamed.tfrecord"), [expected]);
    sandbox.sql("COPY (SELECT steps FROM 'data') TO 'flat.tfrecord' OPTIONS (record 'example')").ok();
    assert_eq!(sandbox.read("flat.tfrecord"), file_of([example([("steps", Feature::int64s([3, 4]))])]));
}

#[test]
fn the_feature_lists_of_a_struct_stay_feature_lists() {
    let (sandbox, run) = write("--feature-lists a --write-schema s.json", "SELECT [named_struct('b', 1)] a");
    run.ok();
    sandbox.run("convert out.tfrecord --schema s.json -o again.tfrecord").ok();
    let expected = SequenceExample::default().with_steps("a/b", [Feature::int64s([1])]);
    assert_eq!(
        records::<SequenceExample>(&sandbox, "again.tfrecord")[0].feature_lists,
        expected.feature_lists
    );
}

fn ranking_lists() -> Vec<u8> {
    let document = |score| field(1, &example([("score", Feature::int64s([score]))]));
    let with_terms = field(1, &example([("terms", Feature::bytes(["a", "b"]))]));
    let context = |query| field(2, &example([("query", Feature::bytes([query]))]));
    file_of([
        [document(1), with_terms, context("q")].concat(),
        context("r"),
        [document(2), context("s")].concat(),
    ])
}

#[test]
fn ranking_lists_stay_ranking_lists() {
    assert_every_route_keeps(ranking_lists(), |sandbox, name| sandbox.read(name) == ranking_lists());
    let sandbox = Sandbox::with([("data", ranking_lists())]);
    sandbox.run("convert data --type score=float32 -o typed.tfrecord").ok();
    sandbox
        .sql("SELECT examples[1]['score'] s FROM 'typed.tfrecord' WHERE query = 's'")
        .prints(&["s", "2.0"]);
    sandbox
        .run_with(
            "convert data --type score=float32 -o copied.tfrecord --where",
            &["examples[1]['score'] > 0 OR true"],
        )
        .ok();
    assert_eq!(sandbox.read("copied.tfrecord"), ranking_lists());
    sandbox
        .run_with("sql -o odd.tfrecord", &["SELECT *, [[1]] x FROM 'data' WHERE query = 's'"])
        .says(&["not written as ranking lists"]);
}

#[test]
fn any_list_of_structs_can_be_the_examples_of_a_ranking_list() {
    let (sandbox, run) = write("--record ranking", "SELECT [named_struct('n', 1), NULL] examples");
    run.says(&["NULL list or example"]);
    let list = [field(1, &example([("n", Feature::int64s([1]))])), field(1, &field(1, &[]))].concat();
    assert_eq!(sandbox.read("out.tfrecord"), file_of([list]));
    let query = "SELECT * FROM (VALUES ([{'n': 1}, {'n': 2}]), ([{'n': 300}])) t(examples)";
    write("--record ranking --type n=uint8", query).1.fails(1, &["row 1", "\"examples\"", "300"]);
}

#[test]
fn whole_records_stay_whole_records() {
    let data = || file_of([vec![0xff], vec![], vec![0xfe, 1]]);
    assert_every_route_keeps(data(), |sandbox, name| sandbox.read(name) == data());
}

#[test]
fn raw_records_are_the_values_of_one_column() {
    let sandbox = Sandbox::with([("data", rows(0..3)), ("t.csv", b"text\nab\n".to_vec())]);
    sandbox
        .sql("COPY (SELECT record || '' AS b FROM read_tfrecord('data', record => 'raw')) TO 'in/a.parquet'")
        .ok();
    sandbox.run("convert in --record raw -o file.tfrecord").ok();
    sandbox.run("convert in --record raw --format tfrecord -o folder/").ok();
    sandbox.sql("COPY (SELECT b FROM 'in') TO 'copy.tfrecord' OPTIONS (record 'raw')").ok();
    for name in ["file.tfrecord", "folder/a.tfrecord", "copy.tfrecord"] {
        assert_eq!(sandbox.read(name), rows(0..3), "{name}");
    }
    sandbox.run("convert t.csv --record raw -o text.tfrecord").ok();
    assert_eq!(records::<Raw>(&sandbox, "text.tfrecord"), [Raw(b"ab".to_vec())]);
}

#[test]
fn a_kind_of_record_that_the_rows_do_not_suit_is_refused() {
    for (kind, query, words) in [
        ("raw", "SELECT 'a' x, 'b' y", &["there are 2", "`SELECT` picks one"][..]),
        ("raw", "SELECT 1 x", &["\"x\" is int64"]),
        ("raw", "SELECT * FROM (VALUES ('a'), (NULL)) t(x)", &["row 1", "NULL"]),
        ("raw --feature-lists x", "SELECT 'a' x", &["feature lists"]),
        ("example", "SELECT [[1]] x", &["\"x\" needs a feature list"]),
        ("sequence", "SELECT [1] x", &["--feature-lists"]),
        ("ranking", "SELECT 1 x", &["named \"examples\""]),
        ("ranking", "SELECT [1] examples", &["no list of structs"]),
        ("event", "SELECT 1 step", &["Event records can be copied"]),
    ] {
        let (sandbox, run) = write(&format!("--record {kind}"), query);
        run.fails(1, words);
        assert_eq!(sandbox.list("."), [""; 0]);
    }
    Sandbox::with([])
        .sql("COPY (SELECT 'a' x) TO 'a.csv' OPTIONS (record 'raw')")
        .fails(2, &["for TFRecord output"]);
}

#[test]
fn a_kind_that_has_served_for_reading_yields_to_rows_that_do_not_suit_it() {
    let sandbox = Sandbox::with([("data", file_of([vec![0xff, 0xff]]))]);
    sandbox
        .run_with(
            "sql --record raw -o out.tfrecord",
            &["SELECT octet_length(encode(record, 'hex')) n FROM 'data'"],
        )
        .says(&["written as plain Example records"]);
    assert_eq!(
        records::<Example>(&sandbox, "out.tfrecord"),
        [Example::from_iter([("n", Feature::int64s([4]))])]
    );
}

#[test]
fn the_rows_of_a_tfds_folder_become_plain_records_with_a_note() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/tfds");
    write("", &format!("SELECT label FROM '{folder}' WHERE split = 'train'"))
        .1
        .says(&["TFDS records are written as plain Example"]);
}
