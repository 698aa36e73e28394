//! What reaches a terminal.

use serde_json::{Value, json};
use tfarrow_core::proto::Feature;
use unicode_width::UnicodeWidthStr;

use crate::sandbox::{Run, Sandbox, example, file_of};

fn data() -> Sandbox {
    let features = [
        ("a\x1b[31m", Feature::bytes(["red\x1b[0m\r\nline, and then 日本語 goes on for rather a long time"])),
        ("image", Feature::bytes([[b"\xff\xd8\xff\xe0".to_vec(), vec![0; 112_000]].concat()])),
        ("tokens", Feature::int64s(0..512)),
        ("z", Feature::int64s([i64::MAX])),
    ];
    let plain = example([("a\x1b[31m", Feature::bytes(["plain"]))]);
    Sandbox::with([("d", file_of([example(features), plain]))])
}

#[test]
fn tables_shorten_lists_name_binary_and_escape_control_characters() {
    let run = data().run("head d");
    for shown in [
        "<jpeg, 112 kB>",
        "[0, 1, 2, 3, … 512 items]",
        "a\\x1b[31m",
        "red\\x1b[0m\\r\\nline",
        "NULL",
        "2 rows",
    ] {
        assert!(run.ok().contains(shown), "{shown} is not in\n{}", run.stdout);
    }
    for run in [run, data().run("schema d"), data().run("head d --columns nope")] {
        assert!(!(run.stdout + &run.stderr).contains(['\x1b', '\r']));
    }
}

#[test]
fn tables_fit_the_width_and_say_what_they_left_out() {
    for width in [20, 41, 60, 80, 200] {
        let run = Run::of(data().command(&["head", "d"]).env("COLUMNS", width.to_string()), Vec::new());
        let widths: Vec<_> = run.ok().lines().filter(|line| !line.contains("rows")).map(str::width).collect();
        assert!(widths.iter().all(|line| *line == widths[0] && *line <= width), "{}", run.stdout);
        assert_ne!(
            run.stdout.contains("9223372036854775807"),
            run.stdout.contains("4 columns ("),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn schema_json_has_a_version_and_the_columns() {
    let schema: Value = serde_json::from_str(data().run("schema d --json").ok()).unwrap();
    assert_eq!(
        [&schema["version"], &schema["record"], &schema["sampled"]],
        [&json!(1), &json!("example"), &json!(false)]
    );
    assert_eq!(schema["columns"][2], json!({"name": "tokens", "type": "list<int64>", "source": "feature"}));
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(data().run(&format!("completions {shell}")).ok().contains("on-corrupt"));
    }
}

#[test]
#[cfg(not(feature = "cluster"))]
fn without_the_feature_the_cluster_commands_say_how_to_get_it() {
    let sandbox = Sandbox::with([]);
    for line in ["scheduler", "executor", "sql --cluster host:1 FROM", "convert in -o out/ --cluster host:1"]
    {
        sandbox.run(line).fails(2, &["--features cluster"]);
    }
}
