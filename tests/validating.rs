//! `check` with a schema, `--on-mismatch` and `compare`. `tests/python` holds them to planted faults and to SciPy.

use serde_json::{Value, json};
use tfarrow_core::proto::Feature;

use crate::sandbox::{Sandbox, example, file_of, gzip, rows};

/// A schema of one column.
fn schema(name: &str, spelling: &str, rules: Value) -> Vec<u8> {
    json!({"version": 2, "columns": [{"name": name, "type": spelling, "rules": rules}]})
        .to_string()
        .into_bytes()
}

/// The numbers of the records that `check` lists.
fn listed(sandbox: &Sandbox, arguments: &str) -> Vec<u64> {
    let run = sandbox.run(&format!("check {arguments} --json"));
    let report: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{}", run.stderr));
    let findings = report["findings"].as_array().unwrap();
    assert_eq!(run.status, Some(i32::from(!findings.is_empty())));
    findings.iter().map(|finding| finding["record"].as_u64().unwrap()).collect()
}

#[test]
fn check_passes_what_convert_takes_and_lists_what_it_refuses() {
    let values = [
        Feature::int64s([1]),
        Feature::int64s([300]),
        Feature::int64s([1, 2]),
        Feature::floats([0.5]),
        Feature::bytes(["text"]),
        Feature::bytes([[0xff]]),
        Feature::int64s([-1]),
    ];
    let records: Vec<_> = values.iter().map(|value| example([("v", value.clone())])).collect();
    let sandbox = Sandbox::with([("all", file_of(records.clone()))]);
    for spelling in
        ["uint8", "int64", "int64[2]", "list<int64>", "float32", "string", "binary", "raw(float32)"]
    {
        let is_refused = |(_, record): &(u64, &Vec<u8>)| {
            sandbox.write("one", &file_of([record.to_vec()]));
            sandbox.json(&format!("one --type v={spelling}")).status != Some(0)
        };
        let refused: Vec<_> = (0..).zip(&records).filter(is_refused).map(|(number, _)| number).collect();
        assert_eq!(listed(&sandbox, &format!("all --type v={spelling}")), refused, "{spelling}");
        let kept = sandbox.json(&format!("all --type v={spelling} --on-mismatch skip"));
        assert_eq!(kept.ok().lines().count(), values.len() - refused.len(), "{spelling}");
    }
}

#[test]
fn bounds_are_exact_at_the_ends_of_each_type() {
    let integers = [i64::MAX, i64::MAX - 1, i64::MIN].map(|n| example([("v", Feature::int64s([n]))]));
    let floats = [0.1, 0.100_000_01, f32::NAN, f32::INFINITY].map(|x| example([("v", Feature::floats([x]))]));
    let sandbox = Sandbox::with([
        ("integers", file_of(integers)),
        ("floats", file_of(floats)),
        ("a.json", schema("v", "int64", json!({"max": i64::MAX - 1}))),
        ("b.json", schema("v", "float32", json!({"max": 0.1}))),
        ("c.json", schema("v", "float32", json!({"allow_nan": false}))),
    ]);
    assert_eq!(listed(&sandbox, "integers --schema a.json"), [0]);
    assert_eq!(listed(&sandbox, "floats --schema b.json"), [1, 3]);
    assert_eq!(listed(&sandbox, "floats --schema c.json"), [2]);
}

#[test]
fn rules_stop_no_reading_and_wrong_rules_are_refused() {
    let sandbox =
        Sandbox::with([("d", gzip(&rows(0..5))), ("s.json", schema("id", "int64", json!({"min": 2})))]);
    assert_eq!(sandbox.ids("d --schema s.json"), [0, 1, 2, 3, 4]);
    assert_eq!(sandbox.ids("d --schema s.json --on-mismatch skip"), [2, 3, 4]);
    let wrong = [
        (json!({"presence": 90}), "from 0 to 1"),
        (json!({"min": 2, "max": 1}), "greater than"),
        (json!({"minimum": 2}), "minimum"),
    ];
    for (rules, words) in wrong {
        sandbox.write("s.json", &schema("id", "int64", rules));
        let run = sandbox.run("check d --schema s.json");
        assert_ne!(run.status, Some(0));
        run.says(&["s.json", words]);
    }
}

#[test]
fn a_pinned_null_and_a_few_odd_records_get_a_word() {
    let fare = |n| example([("fare", Feature::floats(vec![1.5; if n % 100 == 57 { 2 } else { 1 }]))]);
    let sandbox = Sandbox::with([("d", file_of((0..300).map(fare))), ("ids", rows(0..3))]);
    sandbox.run("schema d").says(&["\"fare\" is a list", "3 times", "record 57"]).ok();
    sandbox.write("s.json", &schema("gone", "null", json!({})));
    sandbox.run("head ids --schema s.json").says(&["warning", "\"gone\"", "null"]).ok();
    assert_eq!(sandbox.run("schema ids").stderr, "");
}

#[test]
fn compare_goes_by_values_and_not_by_folders() {
    let sandbox =
        Sandbox::with([("d/day=1/a", rows(0..8)), ("d/day=2/a", [rows(6..8), rows(6..10)].concat())]);
    let report: Value = serde_json::from_str(sandbox.run("compare d/day=1 d/day=2 --json").ok()).unwrap();
    assert_eq!([&report["shared_rows"], &report["a"]["duplicates"], &report["b"]["duplicates"]], [4, 0, 2]);
    assert_eq!(report["features"].as_array().unwrap().len(), 2);
    sandbox.run("compare d/day=1 d/day=2 --max-drift 0.1").fails(1, &[]);
    sandbox.run("compare d/day=1 d/day=2 --max-drift 10").fails(2, &["from 0 to 1"]);
    sandbox.run("compare d/day=1 d/day=2 --key nmae").fails(1, &["name"]);
    sandbox.run("compare d/day=1/a d/day=2 --html d/day=1/a --overwrite").says(&["would replace this input"]);
    assert_eq!(sandbox.read("d/day=1/a"), rows(0..8));
}
