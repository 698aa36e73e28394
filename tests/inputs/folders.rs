//! Which files of a folder are read: every one that holds records, once, and no other.

use crate::sandbox::{Sandbox, field, file_of, gzip, rows};

fn text(content: &str) -> Vec<u8> {
    content.into()
}

/// Every command finds `ids` in `inputs`.
#[track_caller]
fn all_commands_find(sandbox: &Sandbox, inputs: &str, ids: &[i64]) {
    assert_eq!(sandbox.ids(inputs), ids);
    let count = ids.len();
    assert!(sandbox.run(&format!("check {inputs} --json")).ok().contains(&format!("\"records\": {count},")));
    assert!(
        sandbox.run(&format!("inspect {inputs} --json")).ok().contains(&format!("\"records\": {count},"))
    );
    assert!(
        sandbox.run(&format!("schema {inputs} --json")).ok().contains(&format!("\"records_seen\": {count},"))
    );
}

#[test]
fn a_file_that_holds_records_is_read_whatever_its_name() {
    let sandbox = Sandbox::with([
        ("d/0.tfrecord", rows(0..1)),
        ("d/__.tfrecord", rows(1..2)),
        ("d/_x", gzip(&rows(2..3))),
        ("d/extra.txt", rows(3..4)),
        ("d/.y.tfrecord", rows(7..8)),
        ("d/_temporary/0.tfrecord", rows(8..9)),
    ]);
    for inputs in ["d", "d/*", "d/**/*"] {
        all_commands_find(&sandbox, inputs, &[0, 1, 2, 3]);
    }
    assert_eq!(sandbox.ids("d/_t*/*"), [8]);
}

#[test]
fn tables_that_start_with_an_underscore_are_read_and_sparks_own_files_are_not() {
    let sandbox = Sandbox::with([("d/_a.tfrecord", rows(0..2)), ("d/b.tfrecord", rows(2..3))]);
    for format in ["parquet", "arrow", "csv", "jsonl"] {
        sandbox.run(&format!("convert d -o {format}/ --format {format}")).ok();
        sandbox.write(&format!("{format}/_SUCCESS"), b"");
        for name in ["_metadata", "_common_metadata", "_committed_17", "vocabulary"] {
            sandbox.write(&format!("{format}/{name}"), b"PAR1 and no rows");
        }
        sandbox.write(&format!("{format}/_MANIFEST.json"), br#"{"id": 99}"#);
        assert_eq!(sandbox.ids(format), [0, 1, 2], "{format}");
        assert_eq!(sandbox.ids(&format!("{format}/_SUCCESS {format}/b.{format}")), [2]);
    }
}

#[test]
fn one_note_counts_the_files_that_hold_no_records() {
    let sandbox = Sandbox::with([
        ("d/train-00000-of-00001.tfrecord.gz", gzip(&rows(0..2))),
        ("d/train-00000-of-00001.idx", text("0 47\n47 47\n")),
        ("d/train.vocab", text("a\nb\n")),
        ("d/assets/vocab_label", text("a\nb\n")),
        ("d/assets/words.txt.gz", gzip(b"more than a header of words")),
        ("d/variables/variables.data-00000-of-00001", vec![1; 40]),
        ("d/done", vec![]),
        ("d/_SUCCESS", vec![]),
    ]);
    all_commands_find(&sandbox, "d", &[0, 1]);
    let run = sandbox.run("head d");
    assert_eq!(run.stderr, "note: passed over 5 other files beside the data, such as d/assets/vocab_label\n");
}

#[test]
fn text_with_no_extension_is_no_shard_however_short() {
    let sandbox = Sandbox::with([
        ("d/train", rows(0..2)),
        ("d/VERSION", text("1\n")),
        ("d/vocab", text("a\nfew\nmore\nwords\n")),
    ]);
    all_commands_find(&sandbox, "d", &[0, 1]);
    sandbox.write("d/test", &rows(2..3)[..7]);
    sandbox.json("d").fails(1, &["d/test", "truncated"]);
}

#[test]
fn statistics_that_are_stored_as_records_are_no_shard() {
    let statistics = file_of([field(1, &field(3, b"\x10\x01"))]);
    let sandbox = Sandbox::with([("d/part-0", rows(0..2)), ("d/_stats.pb", statistics)]);
    all_commands_find(&sandbox, "d", &[0, 1]);
    sandbox.run("head d").says(&["d/_stats.pb holds records"]);
}

#[test]
fn what_is_named_like_a_shard_has_to_be_one() {
    let mut flipped = rows(0..2);
    flipped[3] ^= 1;
    for (shard, other, content) in [
        ("a", "b.tfrecords", text("Not Found, it says")),
        ("a", "_b.tfrecord.gz", text("Not Found")),
        ("a.bin", "sub/b.bin", text("<html>Not found</html>")),
        ("a.gz", "b.gz", gzip(b"nothing that is a record")),
        ("part-9", "part-10", text("Not Found")),
        ("part-1", "part-0.gz", text("Not Found")),
        ("train-00000-of-00001", "test-00000-of-00001", text("Not Found")),
        ("train", "test", flipped),
        ("a", "b.zst", b"\x28\xb5\x2f\xfd\x04".into()),
    ] {
        let other = format!("d/{other}");
        let sandbox = Sandbox::with([(&*format!("d/{shard}"), rows(0..2)), (&other, content)]);
        sandbox.json("d").fails(1, &[&other]);
        let check = sandbox.run("check d");
        assert!(check.status == Some(1) && check.stdout.contains(&other), "{check:?}");
    }
}

#[test]
fn a_folder_with_no_records_says_what_it_has_instead() {
    let pointer = text("version https://git-lfs.github.com/spec/v1\n");
    let sandbox = Sandbox::with([("d/part-0", pointer), ("d/info.json", text("{\"n\": 1}"))]);
    sandbox.json("d").fails(1, &["part-0", "Git LFS"]);
}

#[test]
fn a_folder_value_is_a_number_only_if_it_is_spelled_as_one() {
    for (value, expected) in [("007", "\"007\""), ("+7", "\"+7\""), ("-0", "\"-0\""), ("-7", "-7")] {
        let sandbox = Sandbox::with([(&*format!("d/k={value}/a"), rows(0..1)), ("d/k=7/a", rows(1..2))]);
        sandbox.json("d --columns k --limit 1").prints(&[&format!("{{\"k\":{expected}}}")]);
    }
}

#[test]
fn the_files_of_an_unfinished_commit_are_damage() {
    let marker = text("# a comment\nb\n");
    let sandbox =
        Sandbox::with([("d/a", rows(0..1)), ("d/b", rows(1..2)), ("d/_TFARROW_UNFINISHED", marker)]);
    for command in ["head d", "head d/b", "head d/*", "schema d", "inspect d", "index d", "convert d -o out/"]
    {
        sandbox.run(command).fails(1, &["d/_TFARROW_UNFINISHED", "--overwrite"]);
    }
    sandbox.sql("FROM 'd'").fails(1, &["d/_TFARROW_UNFINISHED"]);
    assert_eq!(sandbox.ids("d/_TFARROW_UNFINISHED d/a"), [0]);
    assert_eq!(sandbox.ids("d --on-corrupt skip"), [0, 1]);
    let skipping = sandbox.run("head d --on-corrupt skip");
    assert_eq!(skipping.says(&["warning: d/_TFARROW_UNFINISHED"]).stderr.lines().count(), 1);
    let check = sandbox.run("check d");
    assert!(check.status == Some(1) && check.stdout.contains("d/_TFARROW_UNFINISHED: a run"), "{check:?}");
}

#[cfg(unix)]
mod links {
    use std::os::unix::fs::symlink;

    use super::*;

    fn versions() -> Sandbox {
        let sandbox =
            Sandbox::with([("d/v2/t-00000-of-00002", rows(0..1)), ("d/v2/t-00001-of-00002", rows(1..2))]);
        symlink("v2", sandbox.path("d/latest")).unwrap();
        symlink("v2/t-00000-of-00002", sandbox.path("d/first")).unwrap();
        symlink("..", sandbox.path("d/v2/up")).unwrap();
        sandbox
    }

    #[test]
    fn a_file_is_read_once_whatever_paths_lead_to_it() {
        let sandbox = versions();
        let absolute = format!("d/v2 {}", sandbox.path("d/v2").display());
        for inputs in ["d", "d/*", "d/latest/t@2 d/v2/t@2", "d/v2/t@2 d/v2/../v2/t-*", &absolute] {
            all_commands_find(&sandbox, inputs, &[0, 1]);
        }
        sandbox.run("head d").says(&["3 files again", "read once"]);
    }

    #[test]
    fn the_real_path_is_preferred_to_a_link() {
        let run = versions().run("head d --provenance --columns _file --format csv");
        run.prints(&["_file", "d/v2/t-00000-of-00002", "d/v2/t-00001-of-00002"]);
    }

    #[test]
    fn a_hard_link_is_a_file_of_its_own() {
        let sandbox = Sandbox::with([("d/a", rows(0..1))]);
        std::fs::hard_link(sandbox.path("d/a"), sandbox.path("d/b")).unwrap();
        assert_eq!(sandbox.ids("d"), [0, 0]);
    }

    #[test]
    fn a_linked_folder_of_logs_is_a_run_of_its_own() {
        let event =
            [&b"\x09\0\0\0\0\0\0\xf0\x3f"[..], &field(5, &field(1, b"\x0a\x01x\x15\0\0\0\0"))].concat();
        let sandbox = Sandbox::with([("runs/a/events.out.tfevents.1", file_of([event]))]);
        symlink("a", sandbox.path("runs/latest")).unwrap();
        symlink("events.out.tfevents.1", sandbox.path("runs/a/last.tfevents")).unwrap();
        symlink("gone", sandbox.path("runs/debug.log")).unwrap();
        sandbox.sql("SELECT run FROM tb_scalars('runs') ORDER BY run").prints(&["run", "a", "latest"]);
    }

    #[test]
    fn a_broken_link_is_an_error_only_in_a_shards_place() {
        let sandbox = Sandbox::with([("d/part-0", rows(0..1))]);
        symlink("gone", sandbox.path("d/latest")).unwrap();
        symlink("itself", sandbox.path("d/itself")).unwrap();
        all_commands_find(&sandbox, "d", &[0]);
        sandbox.run("head d").says(&["warning: passed over 2 broken links"]);

        symlink("gone", sandbox.path("d/part-1")).unwrap();
        sandbox.run("head d").fails(1, &["d/part-1: this link leads nowhere"]);
        assert_eq!(sandbox.ids("d --on-corrupt skip"), [0]);
        let check = sandbox.run("check d");
        assert!(check.status == Some(1) && check.stdout.contains("d/part-1"), "{check:?}");
    }
}
