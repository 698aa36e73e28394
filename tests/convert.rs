use std::io::{Read, Write};

use tfarrow_core::proto::{Example, Feature};

use crate::sandbox::{Run, Sandbox, example, file_of, gzip, rows};

fn data() -> Sandbox {
    Sandbox::with([("d/a.tfrecord", rows(0..4)), ("d/k=1/b.tfrecord.gz", gzip(&rows(4..7)))])
}

#[test]
fn many_files_keep_their_order_in_every_format() {
    let sandbox = Sandbox::with([]);
    (0..40).for_each(|file| sandbox.write(&format!("d/{file:02}"), &rows(file * 50..file * 50 + 50)));
    for output in ["o.parquet", "o.arrow", "o.csv", "o.jsonl", "o/"] {
        sandbox.run(&format!("convert d -o {output} --threads 4")).ok();
        assert_eq!(sandbox.ids(output), Vec::from_iter(0..2000), "{output}");
    }
}

#[test]
fn columns_where_and_limit_combine() {
    let run = data().run_with(
        "convert d -o - --format csv --limit 3",
        &["--columns", "k, name", "--where", "id % 2 = 0"],
    );
    assert_eq!(run.ok(), "k,name\n,n0\n,n2\n1,n4\n");
    assert_eq!(data().run("convert d -o - --format csv --limit 0").ok(), "id,name,k\n");
}

#[test]
fn a_folder_gets_a_file_for_each_input_and_keeps_its_keys_in_its_names() {
    let sandbox = data();
    sandbox.run("convert d -o out/ --format csv").ok();
    assert_eq!(sandbox.list("out"), ["a.csv", "k=1"]);
    assert_eq!(sandbox.read("out/k=1/b.csv"), b"id,name\n4,n4\n5,n5\n6,n6\n");
    assert_eq!(sandbox.ids("out --where k=1"), [4, 5, 6]);
    sandbox.run("convert d -o few/ --limit 5").ok();
    assert_eq!(sandbox.ids("few"), [0, 1, 2, 3, 4]);
}

#[test]
fn two_inputs_with_one_output_name_are_refused() {
    let sandbox = data();
    sandbox.write("d/a.tfrecord.gz", &rows(7..8));
    sandbox.run("convert d -o out/").fails(1, &["d/a.tfrecord and d/a.tfrecord.gz", "a.parquet"]);
    assert_eq!(sandbox.list("."), ["d"]);
}

#[test]
fn shards_are_runs_of_rows_and_overwrite_leaves_no_stale_one() {
    let sandbox = data();
    sandbox.run("convert d -o out/t.parquet@3").ok();
    assert_eq!(
        (sandbox.ids("out/t-00001-of-00003.parquet"), sandbox.ids("out/t@3.parquet").len()),
        (vec![3, 4], 7)
    );
    sandbox.run("convert d -o out/t@2.parquet").fails(1, &["--overwrite"]);
    sandbox.run("convert d -o out/t@2.parquet --overwrite").ok();
    assert_eq!(sandbox.list("out"), ["t-00000-of-00002.parquet", "t-00001-of-00002.parquet"]);
}

#[test]
fn nothing_is_replaced_unasked_and_an_input_never_is() {
    let sandbox = data();
    sandbox.write("o.csv", b"mine");
    sandbox.run("convert d -o o.csv").fails(1, &["o.csv", "--overwrite"]);
    assert_eq!(sandbox.read("o.csv"), b"mine");
    sandbox.run("convert d -o o.csv --overwrite").ok();
    sandbox.run("convert o.csv -o ./o.csv --overwrite").fails(1, &["would replace this input"]);
    sandbox
        .run_with("sql -o d/a.tfrecord --format csv --overwrite", &["SELECT * FROM 'd'"])
        .fails(1, &["would replace"]);
    assert_eq!(sandbox.ids("o.csv"), sandbox.ids("d"));
}

#[test]
fn a_failed_run_leaves_no_output_and_harms_none() {
    let sandbox = data();
    sandbox.write("d/z", &rows(7..9)[..60]);
    sandbox.write("old.parquet", b"mine");
    for output in ["old.parquet --overwrite", "new/deep/x.csv", "new/", "new/x@2.arrow"] {
        sandbox.run(&format!("convert d -o {output}")).fails(1, &["d/z: record 1"]);
    }
    assert_eq!(
        (sandbox.list("."), sandbox.read("old.parquet")),
        (vec!["d".into(), "old.parquet".into()], b"mine".into())
    );
}

#[test]
fn bad_usage_has_status_2() {
    let sandbox = data();
    sandbox.run("convert d").fails(2, &["--output"]);
    sandbox.run("convert d -o out.xyz").fails(2, &["--format"]);
    sandbox.run("convert d -o -").fails(2, &["--format"]);
    sandbox.run("convert d -o out.arrow --compression snappy").fails(2, &["zstd or lz4"]);
    sandbox.run("convert d -o out.parquet --compression zstd:99").fails(2, &["zstd:22"]);
    sandbox.run("head d --threads 0").fails(2, &["--threads"]);
}

#[test]
fn formulas_in_csv_are_guarded_with_one_note() {
    let cell = |text: &str| example([("n", Feature::int64s([-1])), ("t", Feature::bytes([text]))]);
    let sandbox = Sandbox::with([("d/a", file_of([cell("=A1"), cell("x")])), ("d/b", file_of([cell("@y")]))]);
    let run = sandbox.run("convert d -o - --format csv");
    assert_eq!(
        (run.says(&["2 text cells"]).ok(), run.stderr.lines().count()),
        ("n,t\n-1,'=A1\n-1,x\n-1,'@y\n", 1)
    );
    assert_eq!(sandbox.run("convert d -o out/ --format csv").stderr, run.stderr);
    let run = sandbox.run("convert d -o - --format csv --verbatim-csv");
    assert_eq!((run.ok(), run.stderr.as_str()), ("n,t\n-1,=A1\n-1,x\n-1,@y\n", ""));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::with([("d", rows(0..30_000))]);
    for format in ["csv", "jsonl", "arrow", "parquet", "table"] {
        let mut child = sandbox.command(&["convert", "d", "-o", "-", "--format", format]).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()),
            (Some(0), ""),
            "{format}"
        );
    }
}

/// More records than the sample takes, so that output begins before they end.
fn past_the_sample() -> Vec<u8> {
    file_of(std::iter::repeat_n(example([("b", Feature::bytes([vec![0xff; 100_000]]))]), 300))
}

#[cfg(unix)]
#[test]
fn an_interrupted_run_leaves_nothing() {
    for signal in ["-INT", "-TERM"] {
        let sandbox = Sandbox::with([]);
        let mut child = sandbox.command(&["convert", "-", "-o", "out.parquet"]).spawn().unwrap();
        // The pipe stays open, so the run is in the middle of its output when this returns.
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(&past_the_sample()).unwrap();
        assert!(matches!(&sandbox.list(".")[..], [draft] if draft.starts_with('.')));
        std::process::Command::new("sh")
            .args(["-c", &format!("kill {signal} {}", child.id())])
            .status()
            .unwrap();
        assert_eq!((child.wait().unwrap().code(), sandbox.list(".")), (Some(130), vec![]));
    }
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_names_the_output_and_leaves_nothing() {
    let sandbox = Sandbox::with([("d", rows(0..30_000))]);
    for output in ["o.parquet", "o.arrow", "o.csv", "o/"] {
        let tfarrow = sandbox.command(&[]);
        let mut limited = std::process::Command::new("sh");
        limited
            .args(["-c", "ulimit -f 16; exec \"$0\" convert d -o \"$1\""])
            .arg(tfarrow.get_program())
            .arg(output);
        limited
            .current_dir(sandbox.path("."))
            .stdin(std::process::Stdio::piped())
            .stderr(std::process::Stdio::piped());
        Run::of(&mut limited, Vec::new()).fails(1, &[output, "too large"]);
        assert_eq!(sandbox.list("."), ["d"]);
    }
    if cfg!(target_os = "linux") {
        sandbox.run("convert d -o /dev/full --format csv").fails(1, &["/dev/full", "No space left"]);
    }
}

#[test]
fn a_file_that_shrinks_while_it_is_read_is_an_error() {
    let file = past_the_sample();
    let sandbox = Sandbox::with([("d", file.clone())]);
    let mut child =
        sandbox.command(&["convert", "d", "-o", "-", "--format", "arrow", "--threads", "1"]).spawn().unwrap();
    // The run is held up in its first write. The cut falls between records, where nothing else would notice it.
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    std::fs::File::options()
        .write(true)
        .open(sandbox.path("d"))
        .unwrap()
        .set_len(file.len() as u64 / 2)
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && message.contains("d: record 150") && message.contains("shrank"),
        "{message}"
    );
}

#[test]
fn a_table_of_thousands_of_columns_goes_through_parquet_unchanged() {
    let feature = |n: i64| (format!("f{n}"), Feature::int64s(n..=n + n % 2));
    let record =
        |row: i64| prost::Message::encode_to_vec(&Example::from_iter((row..2500).step_by(3).map(feature)));
    let sandbox = Sandbox::with([("data", file_of((0..3).map(record)))]);
    for threads in [1, 2] {
        sandbox.run(&format!("convert data -o {threads}.parquet --threads {threads}")).ok();
        assert!(sandbox.json(&format!("{threads}.parquet")).ok() == sandbox.json("data").ok());
    }
}

#[test]
fn a_column_too_deep_for_a_stored_arrow_schema_is_named_and_goes_through_parquet() {
    for (depth, is_too_deep) in [(60, false), (61, true)] {
        let row = format!("{}1{}", r#"{"a":"#.repeat(depth + 1), "}".repeat(depth + 1));
        let sandbox = Sandbox::with([("t.jsonl", row.clone().into())]);
        for output in ["o.parquet", "o.arrow"] {
            let run = sandbox.run(&format!("convert t.jsonl -o {output} --threads 2"));
            run.ok();
            assert_eq!(run.stderr.contains(r#""a" is nested more than 60 levels"#), is_too_deep, "{output}");
        }
        sandbox.json("o.parquet").prints(&[&row]);
        assert_eq!(sandbox.json("o.arrow").stdout.trim_end() == row, !is_too_deep);
    }
}
