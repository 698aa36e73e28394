//! Large plain files are read in byte ranges. That must never show.

use tfarrow_core::proto::Feature;

use crate::sandbox::{Sandbox, example, file_of, gzip};

/// A file of about 60 MB, whose records each hold a TFRecord file of this many records with negative ids.
fn nested(inner_records: usize) -> (Vec<u8>, i64) {
    let record =
        |id: i64, blob: &[u8]| example([("blob", Feature::bytes([blob])), ("id", Feature::int64s([id]))]);
    let stored = file_of(std::iter::repeat_n(record(-1, &[0xff; 2000]), inner_records));
    let count = 60_000_000 / stored.len() as i64 + 1;
    (file_of((0..count).map(|id| record(id, &stored))), count)
}

#[test]
fn records_that_hold_whole_files_are_read_once_and_in_order() {
    // Stored files that a guess sees through, that fool it, and that are longer than a range.
    for inner_records in [20, 2000, 28_000] {
        let (file, count) = nested(inner_records);
        let sandbox = Sandbox::with([("d", file)]);
        sandbox.run("convert d -o out.arrow --threads 3 --provenance").ok();
        assert_eq!(sandbox.ids("out.arrow --where id=_record"), Vec::from_iter(0..count));
        let run = sandbox.run_with(
            "sql --threads 3 --format csv",
            &["SELECT count(blob) AS n, min(id) AS least FROM 'd'"],
        );
        assert_eq!(run.ok(), format!("n,least\n{count},0\n"));
    }
}

#[test]
fn records_that_grow_by_decoding_keep_their_order_across_many_small_ranges() {
    // A token takes one byte in the file and eight in Arrow. Zeros look most like a header's length.
    let record = |id: i64| {
        let tokens = (0..500 + id % 700).map(|nth| if nth < 100 { id % 128 } else { 0 });
        example([("id", Feature::int64s([id])), ("tokens", Feature::int64s(tokens))])
    };
    let sandbox = Sandbox::with([("d", file_of((0..8000).map(record)))]);
    sandbox.run("convert d -o out.arrow --threads 3 --provenance").ok();
    let ids = sandbox.ids("out.arrow --where id=_record+array_length(tokens)-500-id%700");
    assert_eq!(ids, Vec::from_iter(0..8000));
}

#[test]
fn an_error_in_a_later_range_knows_its_record() {
    let (mut file, count) = nested(20);
    let hit = file.len() - 10;
    file[hit] ^= 1;
    let sandbox = Sandbox::with([("d", file)]);
    let whole = sandbox.run("convert d -o out.arrow --no-split");
    whole.fails(1, &[&format!("record {} at byte", count - 1)]);
    assert_eq!(sandbox.run("convert d -o out.arrow --threads 3").stderr, whole.stderr);
}

#[test]
fn one_gzip_file_is_inflated_ahead_and_its_cut_is_still_damage() {
    let file = gzip(&crate::sandbox::rows(0..20_000));
    let sandbox = Sandbox::with([("cut", file[..file.len() - 3].to_vec()), ("whole", file)]);
    assert_eq!(sandbox.ids("whole --threads 3"), Vec::from_iter(0..20_000));
    sandbox
        .run("convert cut -o out.arrow --threads 3")
        .fails(1, &["record 20000", "gzip stream is truncated"]);
    assert_eq!(sandbox.ids("cut --threads 3 --on-corrupt skip").len(), 20_000);
}
