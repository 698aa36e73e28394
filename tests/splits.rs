//! `--splits`, and SQL's `hash`. `tests/python/test_rows.py` holds the hash itself to its definition.

use tfarrow_core::proto::Feature;

use crate::sandbox::{Sandbox, example, file_of, rows};

const SPLITS: &str = "--splits train=70,val=10,test=20";

#[test]
fn a_rows_side_is_what_the_hash_says_in_every_kind_of_output() {
    let sandbox = Sandbox::with([("d/a", rows(0..600)), ("d/b", rows(600..1000))]);
    let outputs =
        ["{}/", "{}/ --format tfrecord --index", "{}/x.csv", "{}/x@3", "{}/ --format array_record --shuffle"];
    let keys = [
        ("--by name", "name"),
        ("--by name,id --seed 5", "name, id, 5"),
        ("", "named_struct('name', name, 'id', id)"),
    ];
    for (nth, (output, (by, hashed))) in
        outputs.iter().flat_map(|output| keys.map(|key| (output, key))).enumerate()
    {
        let folder = format!("out{nth}");
        sandbox.run(&format!("convert d {SPLITS} {by} -o {}", output.replace("{}", &folder))).ok();
        assert_eq!(sandbox.list(&folder), ["split=test", "split=train", "split=val"]);
        let side = format!(
            "CASE WHEN hash({hashed}) % 100 < 70 THEN 'train' WHEN hash({hashed}) % 100 < 80 THEN 'val' ELSE 'test' END"
        );
        let query = format!(
            "SELECT count(DISTINCT id) AS n, count(*) FILTER (WHERE split = {side}) AS right_side FROM '{folder}'"
        );
        sandbox.sql(&query).prints(&["n,right_side", "1000,1000"]);
    }
    let expected = sandbox.ids("out0/split=val");
    sandbox.run(&format!("convert d {SPLITS} --by name --columns id -o ids/")).ok();
    sandbox.sql("COPY (SELECT * FROM 'd' ORDER BY id) TO 'copied/' OPTIONS (splits 'train=.7,val=.1,test=.2', by 'name')").ok();
    assert_eq!((sandbox.ids("ids/split=val"), sandbox.ids("copied/split=val")), (expected.clone(), expected));
    assert!(!sandbox.json("ids").ok().contains("name"));
}

#[test]
fn nothing_moves_when_added_data_widens_the_types_and_adds_features() {
    let odd = example([
        ("id", Feature::floats([0.5, 1.5])),
        ("name", Feature::bytes([[0xff]])),
        ("new", Feature::int64s([1])),
    ]);
    let sandbox = Sandbox::with([("d/a", rows(0..300))]);
    sandbox.run(&format!("convert d {SPLITS} -o before/ --format tfrecord")).ok();
    sandbox.write("d/b", &file_of([odd]));
    sandbox.run(&format!("convert d {SPLITS} -o after/ --format tfrecord")).ok();
    for split in ["train", "val", "test"] {
        let file = |folder: &str| sandbox.read(&format!("{folder}/split={split}/a"));
        assert!(!file("before").is_empty() && file("before") == file("after"));
    }
}

#[test]
fn earlier_splits_are_split_anew_and_never_left_beside_in_silence() {
    let sandbox =
        Sandbox::with([("d", rows(0..100)), ("own", file_of([example([("split", Feature::int64s([1]))])]))]);
    sandbox.run(&format!("convert d {SPLITS} -o out/")).ok();
    sandbox.run("convert out --splits a=50,b=50 -o again/").says(&["split anew"]).ok();
    assert_eq!(
        (sandbox.list("again"), sandbox.ids("again").len()),
        (vec!["split=a".into(), "split=b".into()], 100)
    );
    sandbox.run("convert d --splits train=80,test=20 -o out/").fails(1, &["already exists"]);
    sandbox
        .run("convert d --splits train=80,test=20 -o out/ --overwrite")
        .fails(1, &["out/split=val", "twice"]);
    sandbox.run("convert own --splits a=50,b=50 -o x/").fails(2, &["a column \"split\" already"]);
}

#[test]
fn mistakes_are_refused_and_a_failure_leaves_no_split() {
    let mut damaged = rows(0..50_000);
    *damaged.last_mut().unwrap() ^= 1;
    let sandbox = Sandbox::with([("d", rows(0..9)), ("damaged", damaged)]);
    for (splits, complaint) in [
        ("a=80,b=30", "add up to 110"),
        ("a=50,A=50", "named twice"),
        ("../a=50,b=50", "letters, digits"),
        ("a=100,b=0", "train=80,test=20"),
        ("a=NaN", "train=80,test=20"),
        ("a", "train=80,test=20"),
    ] {
        sandbox.run(&format!("convert d -o out/ --splits {splits}")).fails(2, &[complaint]);
    }
    sandbox.run(&format!("convert d {SPLITS} -o - --format csv")).fails(2, &["splits are folders"]);
    sandbox.run(&format!("convert d {SPLITS} --by nam -o out/")).fails(1, &["nam", "name"]);
    sandbox.run(&format!("convert damaged {SPLITS} -o out/")).fails(1, &["record 49999"]);
    assert_eq!(sandbox.list(""), ["d", "damaged"]);
}
