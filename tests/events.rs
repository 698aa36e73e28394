//! TensorBoard's logs. `tests/python/test_events.py` has those of real writers.

use prost::Message;
use tfarrow_core::proto::event::What;
use tfarrow_core::proto::summary::{self, value::Value};
use tfarrow_core::proto::summary_metadata::PluginData;
use tfarrow_core::proto::tensor_shape_proto::Dim;
use tfarrow_core::proto::{DataType, Event, HistogramProto, SessionLog, Summary, SummaryMetadata};
use tfarrow_core::proto::{TensorProto, TensorShapeProto};
use tfarrow_core::{events::EventWriter, events::HParam, tensor};

use crate::sandbox::{Run, Sandbox, field, file_of, gzip, rows};

fn event(step: i64, what: What) -> Vec<u8> {
    Event { wall_time: 1_700_000_000.25, step, what: Some(what), source_metadata: None }.encode_to_vec()
}

fn point(tag: &str, plugin: Option<&str>, value: Value) -> summary::Value {
    let plugin_data = plugin.map(|name| PluginData { plugin_name: name.to_owned(), content: Vec::new() });
    let metadata = plugin.map(|_| SummaryMetadata { plugin_data, ..Default::default() });
    summary::Value { tag: tag.to_owned(), metadata, value: Some(value), ..Default::default() }
}

fn summary<const N: usize>(step: i64, points: [summary::Value; N]) -> Vec<u8> {
    event(step, What::Summary(Summary { value: points.into() }))
}

fn scalar(tag: &str, step: i64, value: f32) -> Vec<u8> {
    summary(step, [point(tag, None, Value::SimpleValue(value))])
}

fn session(step: i64, status: i32) -> Vec<u8> {
    event(step, What::SessionLog(SessionLog { status, ..Default::default() }))
}

fn start(step: i64) -> Vec<u8> {
    session(step, 1)
}

fn numbers<T: tensor::Element>(shape: &[usize], values: &[T]) -> Value {
    Value::Tensor(tensor::from_slice(shape, values).unwrap())
}

fn typed(dtype: DataType, shape: &[i64], strings: &[&[u8]]) -> Value {
    let dim = shape.iter().map(|&size| Dim { size, name: String::new() }).collect();
    Value::Tensor(TensorProto {
        dtype: dtype.into(),
        tensor_shape: Some(TensorShapeProto { dim, unknown_rank: false }),
        string_val: strings.iter().map(|string| string.to_vec()).collect(),
        ..Default::default()
    })
}

fn log(events: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    file_of([event(0, What::FileVersion("brain.Event:2".to_owned()))].into_iter().chain(events))
}

fn with_log(events: impl IntoIterator<Item = Vec<u8>>) -> Sandbox {
    Sandbox::with([("runs/events.out.tfevents.1", log(events))])
}

fn with_hparams<const N: usize>(values: [(&str, HParam); N]) -> Vec<u8> {
    let mut writer = EventWriter::new(Vec::new()).unwrap();
    writer.hparams(values).unwrap();
    writer.finish().unwrap()
}

#[test]
fn a_run_is_a_folder_and_only_event_files_count() {
    let one = log([scalar("loss", 1, 0.5)]);
    let sandbox = Sandbox::with([
        ("runs/events.out.tfevents.1.host.sh", one.clone()),
        ("runs/lr=0.1/_train/x.tfevents.gz", gzip(&one)),
        ("runs/lr=0.1/model.ckpt", b"weights, and not a record".to_vec()),
        ("runs/lr=0.1/events.out.tfevents.2.profile-empty", one.clone()),
        ("runs/lr=0.1/._events.out.tfevents.3", b"a Mac's attributes of that file".to_vec()),
        ("runs/events.out.tfevents.1.host.sh.idx", b"0 40\n40 43\n83 43\n126 43\n".to_vec()),
    ]);
    let both = ["run,tag,step,wall_time,superseded,value", ".,loss,1,2023-11-14T22:13:20.250Z,false,0.5"];
    let nested = "lr=0.1/_train,loss,1,2023-11-14T22:13:20.250Z,false,0.5";
    let run = sandbox.sql("SELECT * FROM tb_scalars('runs') ORDER BY run");
    assert_eq!(run.prints(&[both[0], both[1], nested]).stderr, "");
    sandbox.sql("SELECT * FROM tb_scalars('runs/lr*')").prints(&[both[0], nested]);
    sandbox.sql("SELECT * FROM TB_SCALARS('runs/lr=0.1/_train/x.tfevents.gz')").prints(&both);
    sandbox.sql("SELECT count(value) FROM 'runs'").prints(&["count(value)", "2"]);
}

#[test]
fn other_records_are_not_taken_for_events() {
    let sandbox = Sandbox::with([("data/train", rows(0..3)), ("notes/a.txt", b"text".to_vec())]);
    sandbox.sql("SELECT * FROM tb_scalars('data/train')").fails(1, &["record 0", "not a valid Event"]);
    sandbox.sql("SELECT * FROM tb_scalars('data')").fails(1, &["no file named *tfevents*"]);
    sandbox.write("data/logs/events.out.tfevents.1", &log([scalar("loss", 1, 0.5)]));
    assert_eq!(sandbox.ids("data"), [0, 1, 2]);
    sandbox.json("data").says(&["passed over 1 event file", "--record event"]);
    assert_eq!(sandbox.json("data --record event").ok().lines().count(), 2);
    // A time and a number alone could be anybody's message.
    sandbox.write("times", &file_of([Event { wall_time: 5.0, step: 1, ..Event::default() }.encode_to_vec()]));
    sandbox.json("times").says(&["no kind that is known"]);
}

#[test]
fn a_file_of_any_name_gives_a_row_for_each_value_or_other_event() {
    let note = point("note", Some("text"), typed(DataType::DtString, &[], &[b"hello"]));
    let file = log([
        event(0, What::GraphDef(b"abc".to_vec())),
        start(2),
        summary(3, [point("a", None, Value::SimpleValue(1.5)), note]),
    ]);
    let expected = [
        "tag,step,kind,plugin,value,text,serialized,_record",
        ",0,file_version,,,brain.Event:2,,0",
        ",0,graph_def,,,,YWJj,1",
        ",2,session_log,,,start,CAE=,2",
        "a,3,scalar,scalars,1.5,,,3",
        "note,3,text,text,,hello,,3",
    ];
    let sandbox = Sandbox::with([("renamed", file.clone())]);
    let convert = |input| format!("convert {input} -o - --format csv --provenance --columns {}", expected[0]);
    assert_eq!(sandbox.run(&convert("renamed")).prints(&expected).stderr, "");
    let piped = convert("-");
    Run::of(&mut sandbox.command(&piped.split(' ').collect::<Vec<_>>()), file).prints(&expected);
    assert!(sandbox.run("head renamed -n 2").ok().contains("graph_def"));
    assert!(sandbox.run("schema renamed").ok().contains("4 Event records"));
    assert!(sandbox.run("check renamed").ok().contains("4 intact records; no damage"));
}

#[test]
fn summaries_in_one_event_merge_until_another_kind_replaces_them() {
    let graph = || event(0, What::GraphDef(b"abc".to_vec()));
    with_log([
        [scalar("a", 1, 1.0), summary(1, []), scalar("b", 1, 2.0), scalar("c", 1, 3.0)].concat(),
        [scalar("d", 2, 4.0), scalar("e", 2, 5.0), graph(), scalar("f", 2, 6.0)].concat(),
        [scalar("g", 3, 7.0), graph()].concat(),
    ])
    .sql("SELECT tag FROM tb_scalars('runs') ORDER BY value")
    .prints(&["tag", "a", "b", "c", "f"]);
}

#[test]
fn inspect_describes_each_tag() {
    let run = with_log([scalar("loss", 1, 0.5), scalar("loss", 2, 1.5), scalar("rate", 2, 9.0)])
        .run("inspect runs --json");
    let report: serde_json::Value = serde_json::from_str(run.ok()).unwrap();
    assert_eq!((report["record"].as_str(), report["records"].as_u64()), (Some("event"), Some(4)));
    let loss = report["features"].as_array().unwrap().iter().find(|tag| tag["name"] == "loss").unwrap();
    assert_eq!((loss["present"].as_u64(), loss["values"]["mean"].as_f64()), (Some(2), Some(1.0)));
}

#[test]
fn the_first_plugin_of_a_tag_holds_through_its_run_alone() {
    let value = |step, plugin| summary(step, [point("a", plugin, numbers(&[], &[step as f64 + 0.1]))]);
    let sandbox = Sandbox::with([
        ("runs/x/events.out.tfevents.1", log([value(1, Some("scalars")), value(2, None)])),
        ("runs/x/events.out.tfevents.2", log([value(3, None), value(4, Some("other"))])),
        ("runs/y/events.out.tfevents.1", log([value(5, None)])),
    ]);
    sandbox
        .sql("SELECT value FROM tb_scalars('runs') ORDER BY 1")
        .prints(&["value", "1.1", "2.1", "3.1", "4.1"]);
    sandbox
        .sql("SELECT run, plugin, dtype, shape, values FROM tb_tensors('runs')")
        .prints(&["run,plugin,dtype,shape,values", "y,,float64,[],[5.1]"]);
}

#[test]
fn a_value_that_does_not_suit_its_plugin_is_a_tensor_with_a_warning() {
    let sandbox = with_log([summary(
        1,
        [
            point("pair", Some("scalars"), numbers(&[2], &[1_u8, 2])),
            point("huge", Some("scalars"), numbers(&[1], &[(1_i64 << 53) + 1])),
            point("latin", Some("text"), typed(DataType::DtString, &[1], &[b"\xe9"])),
        ],
    )]);
    sandbox
        .sql("SELECT tag FROM tb_scalars('runs')")
        .prints(&["tag", "huge"])
        .says(&["\"pair\" has values that do not suit scalars", "\"huge\" has integers that were rounded"]);
    sandbox.sql("SELECT tag FROM tb_text('runs')").prints(&["tag"]).says(&["\"latin\""]);
    sandbox.sql("SELECT tag, values, strings FROM tb_tensors('runs') ORDER BY 1").prints(&[
        "tag,values,strings",
        r#"latin,,"[""6Q==""]""#,
        r#"pair,"[1.0,2.0]","#,
    ]);
    let exact =
        "SELECT parse_tensor(serialized, 'uint8[*]') AS pair FROM tb_tensors('runs') WHERE tag = 'pair'";
    sandbox.sql(exact).prints(&["pair", "\"[1,2]\""]);
}

#[test]
fn old_and_new_histograms_have_the_same_columns() {
    let bucket_limit = vec![0.0, 1.0, 2.0, 3.0, f64::MAX];
    let bucket = vec![0.0, 2.0, 0.0, 1.0, 0.0];
    let old =
        HistogramProto { min: 0.5, max: 2.5, num: 3.0, sum: 3.5, sum_squares: 6.75, bucket_limit, bucket };
    let new = numbers(&[3, 3], &[0.5, 1.0, 2.0, 1.0, 2.0, 0.0, 2.0, 2.5, 1.0]);
    let buckets = r#""[0.5,1.0,2.0]","[1.0,2.0,2.5]","[2.0,0.0,1.0]""#;
    with_log([summary(1, [point("old", None, Value::Histo(old)), point("new", Some("histograms"), new)])])
        .sql("SELECT left_edges, right_edges, counts, sum FROM tb_histograms('runs') ORDER BY tag")
        .prints(&["left_edges,right_edges,counts,sum", &format!("{buckets},"), &format!("{buckets},3.5")]);
}

#[test]
fn a_restart_supersedes_the_points_of_its_own_run_and_tag() {
    let sandbox = Sandbox::with([
        (
            "runs/x/events.out.tfevents.1",
            log([scalar("a", 1, 1.0), scalar("a", 2, 2.0), scalar("b", 9, 3.0)]),
        ),
        ("runs/x/events.out.tfevents.2", log([scalar("a", 2, 4.0), scalar("a", 3, 5.0)])),
        ("runs/y/events.out.tfevents.3", log([scalar("a", 0, 6.0)])),
    ]);
    sandbox.sql("SELECT value FROM tb_scalars('runs') WHERE superseded").prints(&["value", "2.0"]);
    // Each file is written by itself, and still knows of the others.
    sandbox.run("convert runs -o out/").ok();
    sandbox.sql("SELECT value FROM 'out' WHERE superseded").prints(&["value", "2.0"]);
}

#[test]
fn a_later_start_supersedes_every_tag_from_its_step_on() {
    let before = [scalar("a", 2, 1.0), start(0), scalar("b", 3, 2.0), scalar("c", 4, 3.0), session(0, 3)];
    let after = [start(3), scalar("a", 5, 4.0)];
    let sandbox = Sandbox::with([
        ("runs/one/1.tfevents", log([&before[..], &after].concat())),
        ("runs/two/1.tfevents", log(before)),
        ("runs/two/2.tfevents", log(after)),
    ]);
    sandbox.run("convert runs -o both.tfrecord").says(&["several runs"]);
    for run in ["one", "two"] {
        let query = format!("SELECT value FROM tb_scalars('runs/{run}') WHERE superseded ORDER BY 1");
        sandbox.sql(&query).prints(&["value", "2.0", "3.0"]);
    }
    sandbox.run_with("convert runs --format tfrecord -o out/ --where", &["tag = 'c'"]).ok();
    for logs in ["runs", "out"] {
        let query = format!("SELECT superseded FROM tb_scalars('{logs}') WHERE tag = 'c'");
        sandbox.sql(&query).prints(&["superseded", "true", "true"]);
    }
}

#[test]
fn the_numbers_in_the_names_of_a_runs_files_are_ordered_by_value() {
    let names = ["999.h.7.0", "1000.h", "1000.h.7.9.v2", "1000.h.7.10.v2", "1000.h.10.0", "01001.a"];
    let sandbox = Sandbox::with([("runs/notes.txt", Vec::new())]);
    for (step, name) in (0..).zip(names) {
        let value = point("a", (step == 0).then_some("scalars"), numbers(&[], &[0.5]));
        sandbox.write(&format!("runs/events.out.tfevents.{name}"), &file_of([summary(step, [value])]));
    }
    sandbox.run("convert runs --format tfrecord -o copy/").ok();
    for logs in ["runs", "copy"] {
        let query = format!("SELECT count(*) n FROM tb_scalars('{logs}') WHERE NOT superseded");
        sandbox.sql(&query).prints(&["n", "6"]);
        let in_order = format!("convert {logs} -o - --format csv --columns step");
        sandbox.run(&in_order).prints(&["step", "0", "1", "2", "3", "4", "5"]);
    }
}

#[test]
fn a_restart_at_the_end_of_a_long_file_supersedes_its_first_points() {
    let hundred = |step| {
        summary(
            step,
            std::array::from_fn::<_, 100, _>(|tag| point(&tag.to_string(), None, Value::SimpleValue(0.0))),
        )
    };
    for steps in [100, 3000] {
        let sandbox = with_log((0..steps).map(hundred).chain([scalar("7", 2, 0.0)]));
        let query = "SELECT count(*) n, min(step) a, sum(_record - step) b FROM tb_scalars('runs', provenance => true) \
                     WHERE superseded";
        sandbox.sql(query).prints(&["n,a,b", &format!("{0},2,{0}", steps - 2)]);
    }
}

#[test]
fn an_unfinished_last_record_is_a_note_and_other_damage_an_error() {
    let whole = log([scalar("a", 1, 1.0), scalar("a", 2, 2.0), scalar("a", 3, 3.0)]);
    let size = scalar("a", 3, 3.0).len() + 16;
    let query =
        |options: &str| format!("SELECT step, superseded FROM tb_scalars('runs'{options}) ORDER BY 1");
    for missing in [1, size - 12, size - 1] {
        let sandbox = Sandbox::with([("runs/a.tfevents", whole[..whole.len() - missing].to_vec())]);
        let run = sandbox.sql(&query(""));
        run.prints(&["step,superseded", "1,false", "2,false"]).says(&[
            "note: ",
            "record 3",
            "still being written",
        ]);
        assert_eq!(run.stderr.lines().count(), 1);
        for command in ["head runs", "inspect runs"] {
            let run = sandbox.run(command);
            assert!(
                !run.ok().is_empty() && run.stderr.starts_with("note: ") && run.stderr.lines().count() == 1
            );
        }
    }
    Sandbox::with([("runs/a.tfevents", whole[..5].to_vec())])
        .json("runs")
        .prints(&[])
        .says(&["being written"]);

    let mut damaged = whole.clone();
    damaged[whole.len() - size - 6] ^= 1;
    let sandbox = Sandbox::with([("runs/a.tfevents", damaged)]);
    sandbox.sql(&query("")).fails(1, &["a.tfevents: record 2", "checksum"]);
    let skipping = sandbox.sql(&query(", on_corrupt => 'skip'"));
    skipping.prints(&["step,superseded", "1,false", "3,false"]).says(&["skipped 1 damaged stretch"]);
}

#[test]
fn what_is_not_asked_for_is_not_decoded() {
    let bomb = point("bomb", Some("scalars"), typed(DataType::DtUint8, &[1 << 20, 1 << 20], &[]));
    let image_that_does_not_parse = field(5, &field(1, &[field(1, b"picture"), field(4, b"\xff")].concat()));
    let sandbox = Sandbox::with([
        ("runs/x/a.tfevents", log([summary(1, [point("a", None, Value::SimpleValue(1.0)), bomb])])),
        ("runs/y/a.tfevents", log([image_that_does_not_parse, scalar("a", 1, 2.0)])),
        ("runs/z/a.tfevents", b"this is no event file at all".to_vec()),
    ]);
    let query = |filter| format!("SELECT value FROM tb_scalars('runs') WHERE {filter} ORDER BY 1");
    sandbox.sql(&query("run <> 'z' AND tag LIKE 'a%'")).prints(&["value", "1.0", "2.0"]);
    sandbox.sql(&query("run = 'y'")).prints(&["value", "2.0"]);
    sandbox.sql(&query("run = 'x'")).fails(1, &["record 1", "\"bomb\"", "256 MiB"]);
    sandbox
        .sql("SELECT * FROM tb_images('runs/y')")
        .fails(1, &["\"picture\" has a value that does not parse"]);
    // A record gives all its rows or none.
    sandbox
        .sql("SELECT value FROM tb_scalars('runs/x', on_corrupt => 'skip')")
        .prints(&["value"])
        .says(&["skipped"]);
}

#[test]
fn an_event_whose_rows_pass_the_end_of_a_batch_is_copied_once() {
    let trio = |step| summary(step, ["a", "b", "c"].map(|tag| point(tag, None, Value::SimpleValue(1.0))));
    let events = || (0..6000).map(trio);
    let sandbox = Sandbox::with([("runs/a.tfevents", file_of(events()))]);
    for filter in ["true", "tag <> 'd' AND NOT superseded"] {
        sandbox.run_with("convert runs -o copy.tfrecord --overwrite --where", &[filter]).ok();
        assert!(sandbox.read("copy.tfrecord") == file_of(events()), "{filter}");
    }
    sandbox.run_with("convert runs -o last.tfrecord --where", &["tag = 'c'"]).ok();
    assert!(sandbox.read("last.tfrecord") == file_of((0..6000).map(|step| scalar("c", step, 1.0))));
}

#[test]
fn a_copied_event_holds_only_the_values_that_are_kept() {
    let value = |tag, value| point(tag, None, Value::SimpleValue(value));
    let pair = |step| summary(step, [value("a", 1.0), value("b", 2.0)]);
    let sandbox = with_log([pair(1), scalar("a", 2, 0.0), pair(3)]);
    sandbox.run("convert runs -o all.tfrecord").ok();
    assert_eq!(sandbox.read("all.tfrecord"), sandbox.read("runs/events.out.tfevents.1"));
    for (name, filter) in [("tag.tfrecord", "tag = 'b'"), ("value.tfrecord", "value > 1")] {
        sandbox.run_with(&format!("convert runs -o {name} --where"), &[filter]).ok();
        assert_eq!(sandbox.read(name), log([scalar("b", 1, 2.0), scalar("b", 3, 2.0)]));
    }
    // The file's version is a row too.
    sandbox.run("convert runs -o two.tfrecord --limit 2").ok();
    assert_eq!(sandbox.read("two.tfrecord"), log([scalar("a", 1, 1.0)]));

    sandbox.write("runs/events.out.tfevents.2", &log([pair(4), pair(5)]));
    sandbox.run_with("convert runs --format tfrecord -o out/ --limit 5 --where", &["value > 0"]).ok();
    assert_eq!(sandbox.read("out/events.out.tfevents.1"), log([pair(1), pair(3)]));
    assert_eq!(sandbox.read("out/events.out.tfevents.2"), log([scalar("a", 4, 1.0)]));
}

#[test]
fn the_first_point_that_is_kept_gets_its_tags_plugin() {
    let note =
        |step, plugin| summary(step, [point("note", plugin, typed(DataType::DtString, &[], &[b"hi"]))]);
    let loss = |step, plugin| summary(step, [point("loss", plugin, numbers(&[], &[0.5]))]);
    let first = log([note(0, Some("text")), scalar("loss", 0, 1.0), note(1, None), note(2, None)]);
    let second = log([note(3, None), loss(3, Some("overruled")), loss(4, None)]);
    let sandbox = Sandbox::with([("runs/1.tfevents", first.clone()), ("runs/2.tfevents", second.clone())]);
    sandbox.run("convert runs --format tfrecord -o all/").ok();
    assert_eq!([1, 2].map(|nth| sandbox.read(&format!("all/{nth}.tfevents"))), [first, second]);

    sandbox.run_with("convert runs --format tfrecord -o out/ --where", &["step > 0"]).ok();
    sandbox.sql("SELECT step FROM tb_text('out') ORDER BY 1").prints(&["step", "1", "2", "3"]);
    sandbox.sql("SELECT step FROM tb_text('out/2.*')").prints(&["step", "3"]);
    sandbox.sql("SELECT step FROM tb_scalars('out') ORDER BY 1").prints(&["step", "3", "4"]);
    sandbox.sql("SELECT step FROM tb_tensors('out')").prints(&["step"]);
}

#[test]
fn a_run_takes_the_hyperparameters_that_it_has_put_in_a_subfolder() {
    let rate = |rate: f64| with_hparams([("rate", rate.into())]);
    let curve = || log([scalar("loss", 1, 0.5)]);
    let sandbox = Sandbox::with([
        ("runs/agrees/1.tfevents", curve()),
        ("runs/agrees/100.5/1.tfevents", rate(1.0)),
        ("runs/agrees/named/200.5/1.tfevents", rate(1.0)),
        ("runs/agrees/loss_val/1.tfevents", curve()),
        ("runs/differs/1.tfevents", curve()),
        ("runs/differs/100.5/1.tfevents", rate(2.0)),
        ("runs/differs/200.5/1.tfevents", rate(3.0)),
        ("runs/empty/1.tfevents", log([])),
        ("runs/empty/100.5/1.tfevents", rate(4.0)),
        // A trial's are its own, and not those of the sweep or of another trial.
        ("runs/sweep/1.tfevents", curve()),
        ("runs/sweep/a/1.tfevents", [rate(5.0), curve()].concat()),
        ("runs/sweep/b/1.tfevents", rate(6.0)),
        ("runs/sweep/b/train/1.tfevents", curve()),
        ("runs/sweep/c/1.tfevents", curve()),
    ]);
    sandbox
        .sql("SELECT run, rate FROM tb_scalars('runs') JOIN tb_hparams('runs') USING (run) ORDER BY 1")
        .prints(&["run,rate", "agrees,1.0", "agrees/loss_val,1.0", "sweep/a,5.0", "sweep/b/train,6.0"])
        .says(&["subfolders of the run \"differs\" have different hyperparameters"]);
    sandbox.sql("SELECT run FROM tb_hparams('runs/empty')").prints(&["run", "100.5"]);
}

#[test]
fn hyperparameters_are_typed_and_hold_for_the_runs_below() {
    let sandbox = Sandbox::with([
        ("runs/x/1.tfevents", with_hparams([("rate", 0.5.into()), ("deep", true.into()), ("act", 3.into())])),
        ("runs/x/2.tfevents", with_hparams([("rate", 9.into())])),
        ("runs/x/val/1.tfevents", log([scalar("loss", 1, 0.25)])),
        ("runs/y/1.tfevents", with_hparams([("rate", 2.into()), ("act", "relu".into())])),
        ("runs/z/1.tfevents", log([scalar("loss", 1, 0.75)])),
    ]);
    sandbox
        .run_with("sql --format jsonl", &["SELECT * FROM tb_hparams('runs') ORDER BY run"])
        .prints(&[
            r#"{"run":"x","act":"3","deep":true,"rate":0.5}"#,
            r#"{"run":"x/val","act":"3","deep":true,"rate":0.5}"#,
            r#"{"run":"y","act":"relu","deep":null,"rate":2.0}"#,
        ])
        .says(&["\"x\" has written other hyperparameters", "\"act\" has values of several types"]);
    sandbox
        .sql("SELECT rate, value FROM tb_scalars('runs') JOIN tb_hparams('runs') USING (run)")
        .prints(&["rate,value", "0.5,0.25"]);
    sandbox.sql("SELECT * FROM tb_hparams('runs/z')").prints(&["run"]);
}
