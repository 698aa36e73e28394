//! `--schema`.

use prost::Message;
use tfarrow_core::proto::{Feature, FeatureList, FeatureLists, SequenceExample};

use crate::sandbox::{Sandbox, example, file_of, fixture, rows};

fn with_clicks<const N: usize>(context: [(&str, Feature); N]) -> Vec<u8> {
    let steps = FeatureList { feature: vec![Feature::int64s([4]), Feature::int64s([5])] };
    let feature_lists = Some(FeatureLists { feature_list: [("clicks".to_owned(), steps)].into() });
    [example(context), SequenceExample { context: None, feature_lists }.encode_to_vec()].concat()
}

fn schema_of(columns: &str) -> Vec<u8> {
    format!(r#"{{"version": 1, "columns": [{columns}]}}"#).into()
}

#[test]
fn a_printed_schema_reads_the_same_table_and_prints_itself() {
    let int = Feature::int64s([1]);
    let float = Feature::floats([0.5]);
    let text = Feature::bytes(["ab"]);
    let first =
        [("clicks", int.clone()), ("mixed", text.clone()), ("number", int.clone()), ("raw", text.clone())];
    let second = [
        ("empty", Feature::int64s([])),
        ("mixed", int.clone()),
        ("none", Feature::default()),
        ("number", float),
    ];
    let third = [("cast", int), ("grid", Feature::int64s(0..4)), ("texts", Feature::bytes(["a", "b"]))];
    let sandbox =
        Sandbox::with([("d/k=1/data", file_of([with_clicks(first), example(second), example(third)]))]);
    let options =
        "d --provenance --type raw=raw(uint16) --type cast=float32 --type grid=uint8[2,2] --type clicks=int8";
    sandbox.write("schema.json", sandbox.run(&format!("schema --json {options}")).ok().as_bytes());
    let pinned = "d --provenance --schema schema.json";
    assert_eq!(sandbox.json(pinned).ok(), sandbox.json(options).ok());
    assert_eq!(sandbox.run(&format!("schema --json {pinned}")).ok().as_bytes(), sandbox.read("schema.json"));
}

#[test]
fn an_edited_schema_orders_renames_and_types_the_columns() {
    let columns = r#"{"name": "title", "feature": "name", "type": "list<binary>"},
        {"name": "id", "type": "uint8"}, {"name": "later", "type": "float32"}"#;
    let sandbox = Sandbox::with([("data", rows(7..8)), ("schema.json", schema_of(columns))]);
    let run = sandbox.json("data --schema schema.json");
    assert_eq!(run.prints(&[r#"{"title":["bjc="],"id":7,"later":null}"#]).stderr, "");
}

#[test]
fn a_schema_is_never_widened() {
    for (spelling, misfit) in [
        ("int64", Feature::int64s([1, 2])),
        ("int64", Feature::floats([1.0])),
        ("string", Feature::bytes([[0xff]])),
        ("null", Feature::int64s([1])),
    ] {
        let data = file_of([example([]), example([("x", misfit)])]);
        let schema = schema_of(&format!(r#"{{"name": "x", "type": "{spelling}"}}"#));
        let run = Sandbox::with([("data", data), ("schema.json", schema)]).json("data --schema schema.json");
        run.fails(1, &["data: record 1", "\"x\""]);
        assert!(!run.stderr.contains("--infer"), "{}", run.stderr);
    }
}

#[test]
fn features_that_are_not_listed_are_left_out_with_a_note_even_past_the_sample() {
    let filler = example([("id", Feature::int64s([1])), ("filler", Feature::bytes([vec![b'a'; 1 << 20]]))]);
    let last = with_clicks([("id", Feature::int64s([2])), ("late", Feature::int64s([1]))]);
    let data = file_of(std::iter::repeat_n(filler, 20).chain([last]));
    let sandbox =
        Sandbox::with([("data", data), ("schema.json", schema_of(r#"{"name": "id", "type": "int64"}"#))]);
    let run = sandbox.json("data --schema schema.json");
    assert_eq!(run.ok().lines().last(), Some(r#"{"id":2}"#));
    run.says(&[r#"left out 3 features that the schema does not list: "clicks", "filler", "late""#]);
}

#[test]
fn a_tfx_schema_reads_alike_as_text_and_as_binary() {
    let record = with_clicks([
        ("id", Feature::int64s([1])),
        ("näme \"x\"", Feature::bytes(["a"])),
        ("tags", Feature::bytes(["t"])),
        ("grid", Feature::floats([1.0, 2.0, 3.0, 4.0])),
    ]);
    let text = String::from_utf8(fixture("schema.pbtxt")).unwrap();
    let saved_on_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = saved_on_windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for schema in [text.into(), saved_on_windows.clone().into(), wide, fixture("schema.pb")] {
        let sandbox = Sandbox::with([("data", file_of([record.clone()])), ("schema", schema)]);
        let row = r#"{"clicks":[4,5],"grid":[1.0,2.0,3.0,4.0],"id":1,"näme \"x\"":"a","tags":["t"]}"#;
        sandbox.json("data --schema schema").prints(&[row]);
        assert!(sandbox.run("schema data --schema schema").ok().contains("float32[2,2]"));
    }
}

#[test]
fn a_wrong_schema_file_is_named_with_its_fault() {
    for (content, words) in [
        (br#"{"version": 4, "columns": []}"#.to_vec(), "version 4"),
        (br#"{"version": 1, "columns": [}"#.to_vec(), "line 1"),
        (schema_of(r#"{"name": "id", "typ": "int64"}"#), "unknown field `typ`"),
        (schema_of(r#"{"name": "id", "type": "int64"}, {"name": "id", "type": "int64"}"#), "twice"),
        (b"feature {\n name: \"id\n}".to_vec(), "line 2: a string does not end"),
        ("feature {".repeat(100_000).into(), "64 deep"),
        (Vec::new(), "lists no feature"),
    ] {
        let sandbox = Sandbox::with([("data", rows(0..1)), ("my.schema", content)]);
        sandbox.json("data --schema my.schema").fails(1, &["my.schema", words]);
    }
    let sandbox =
        Sandbox::with([("data", rows(0..1)), ("s", schema_of(r#"{"name": "id", "type": "integer"}"#))]);
    sandbox.json("data --schema s").fails(1, &["\"id\"", "not a type"]);
    sandbox.json("data --schema nowhere").fails(1, &["nowhere", "no such file"]);
}
