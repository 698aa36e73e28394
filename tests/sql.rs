use prost::Message;
use tfarrow_core::proto::{Example, Feature};

use crate::sandbox::{Run, Sandbox, example, file_of, rows};

fn data() -> Sandbox {
    Sandbox::with([
        ("d/a", rows(0..3)),
        ("d/b", rows(3..5)),
        ("tags.csv", b"id,tag\n1,one\n4,four\n".to_vec()),
    ])
}

#[test]
fn the_readmes_query_gives_the_readmes_result() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
    let readme = std::fs::read_to_string(format!("{root}/README.md")).unwrap();
    let query = readme.split("cargo run -- sql \"").nth(1).unwrap().split('"').next().unwrap();
    let run = Run::of(data().command(&["sql", query]).current_dir(root), Vec::new());
    assert!(readme.contains(run.ok()), "{}", run.stdout);
}

#[test]
fn every_way_to_name_a_table_reads_it() {
    let sandbox = data();
    for query in [
        "SELECT sum(id) AS s FROM 'd'",
        "SELECT sum(x.id) AS s FROM \"d/*\" x",
        "SELECT sum(id) AS s FROM read_tfrecord(['d/a', 'd/b'])",
        "SELECT sum(id[1]) AS s FROM read_tfrecord('d', lists => true, on_corrupt => 'skip')",
        "CREATE EXTERNAL TABLE t STORED AS TFRECORD LOCATION 'd' OPTIONS (lists true); SELECT sum(id[1]) AS s FROM t",
        "CREATE VIEW v AS SELECT * FROM 'd'; CREATE TABLE d AS SELECT id FROM v; SELECT sum(id) AS s FROM d",
    ] {
        assert_eq!(sandbox.sql(query).ok(), "s\n10\n", "{query}");
    }
    assert_eq!(
        sandbox.run_with("sql -t T=d/a -t T=d/b --format csv", &["SELECT sum(id) AS s FROM T"]).ok(),
        "s\n10\n"
    );
    assert!(sandbox.sql("DESCRIBE 'd'").ok().contains("id,Int64"));
}

#[test]
fn joins_with_parquet_arrow_json_and_csv() {
    let sandbox = data();
    for tags in ["tags.csv", "tags.parquet", "tags.arrow", "tags.arrows", "tags.jsonl", "tags/"] {
        if tags != "tags.csv" {
            sandbox.run(&format!("convert tags.csv -o {tags}")).ok();
        }
        let run = sandbox.sql(&format!("SELECT name, tag FROM 'd' JOIN '{tags}' USING (id) ORDER BY 1"));
        assert_eq!(run.ok(), "name,tag\nn1,one\nn4,four\n", "{tags}");
    }
}

#[test]
fn two_columns_of_one_name_both_reach_json() {
    let run = data()
        .run_with("sql --format jsonl", &["SELECT a.id, b.id FROM 'd' a JOIN 'd' b ON a.id = b.id + 4"]);
    assert_eq!(run.says(&["id_"]).ok(), "{\"id\":4,\"id_\":0}\n");
}

#[test]
fn projection_limit_and_folder_filters_leave_bytes_unread() {
    let cut = rows(3..6)[..120].to_vec();
    let sandbox = Sandbox::with([("d/day=1/p", rows(0..3)), ("d/day=2/p", cut)]);
    sandbox.sql("SELECT count(*) FROM 'd'").fails(1, &["day=2/p"]);
    assert_eq!(sandbox.sql("SELECT count(*) AS n FROM 'd' WHERE day < 2 AND id > 0").ok(), "n\n2\n");
    assert_eq!(sandbox.ids("d --where day=1"), [0, 1, 2]);
    // The query does not reach the damage, but inference saw it.
    assert_eq!(
        sandbox.sql("SELECT id FROM 'd' LIMIT 5").says(&["warning", "day=2/p"]).ok(),
        "id\n0\n1\n2\n3\n4\n"
    );
    let plan = sandbox.run_with("sql", &["EXPLAIN FORMAT INDENT SELECT name FROM 'd' WHERE day = 1"]);
    let scan = plan.ok().lines().find(|line| line.contains("DataSourceExec")).unwrap();
    assert!(scan.contains("projection=[name, day]") && !scan.contains("day=2"), "{scan}");
}

#[test]
fn a_wrong_name_gets_the_nearest_one_or_a_hint_about_quotes() {
    let features = [("image/class/label", Feature::int64s([1])), ("UserId", Feature::int64s([2]))];
    let sandbox = Sandbox::with([("d", file_of([example(features)]))]);
    sandbox.sql("SELECT userid FROM 'd'").fails(1, &["did you mean UserId?"]);
    sandbox.sql("SELECT image/class/label FROM 'd'").fails(1, &["double quotes", "\"image/class/label\""]);
    sandbox.sql("SELECT lable FROM 'd'").fails(1, &["did you mean \"image/class/label\"?"]);
    sandbox.run("head d --columns UserID").fails(1, &["did you mean UserId?"]);
    sandbox.run("head d --where image/class/label=1").fails(1, &["double quotes"]);
    assert_eq!(sandbox.sql("SELECT UserId, \"image/class/label\" AS l FROM 'd'").ok(), "UserId,l\n2,1\n");
}

#[test]
fn bad_sql_is_an_error_with_status_1() {
    let sandbox = data();
    sandbox.sql("SELEC 1").fails(1, &["SELEC"]);
    sandbox.sql("SELECT * FROM read_tfrecord('d', list => true)").fails(1, &["no option \"list\"", "lists"]);
    sandbox.sql("SELECT * FROM read_tfrecord('d', record => 'x')").fails(1, &["auto, example"]);
    sandbox.sql("SELECT * FROM nowhere").fails(1, &["nowhere"]);
    sandbox.run("head d --where id").fails(1, &["not true or false"]);
}

#[test]
fn a_file_of_statements_runs_however_it_was_saved() {
    let script = "-- größe; a comment\r\nSELECT 'é;' AS a;\r\n\r\nSELECT count(*) AS n FROM 'd';\r\n";
    let utf16 = [0xfeff].into_iter().chain(script.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let sandbox = data();
    let utf8 = [script.into(), format!("\u{feff}{script}"), script.replace('\n', "")];
    for bytes in utf8.map(String::into_bytes).into_iter().chain([utf16]) {
        sandbox.write("q.sql", &bytes);
        assert_eq!(sandbox.run("sql -f q.sql --format csv").ok(), "a\n\"é;\"\nn\n5\n");
        assert_eq!(
            Run::of(&mut sandbox.command(&["sql", "--format", "csv"]), bytes).ok(),
            "a\n\"é;\"\nn\n5\n"
        );
    }
    sandbox.sql("SELECT count(*) AS n FROM 'd' -- none\rWHERE false").prints(&["n", "0"]);
    sandbox.sql("SELECT ascii('\r') AS n -- kept\r\n").prints(&["n", "13"]);
    sandbox.write("q.sql", b"SELECT '\xe9'");
    sandbox.run("sql -f q.sql").fails(1, &["q.sql", "UTF-8"]);
}

#[test]
fn copy_writes_as_convert_does() {
    let sandbox = data();
    let copy = "COPY (SELECT 'NaN'::float AS x) TO 'out.jsonl'";
    sandbox.sql(copy).says(&["wrote 1 row"]).ok();
    assert_eq!(sandbox.read("out.jsonl"), b"{\"x\":\"NaN\"}\n");
    sandbox.sql(copy).fails(1, &["already exists"]);
    sandbox.sql("COPY 'd/b' TO 'out.jsonl' STORED AS CSV OPTIONS (overwrite true)").ok();
    assert_eq!(sandbox.read("out.jsonl"), b"id,name\n3,n3\n4,n4\n");
}

#[test]
fn a_sort_and_a_join_past_the_memory_limit_spill() {
    let row = |id: i64| {
        example([
            ("id", Feature::int64s([id])),
            ("text", Feature::bytes([format!("{:0>2000}", id * 7919 % 12_000)])),
        ])
    };
    let sandbox = Sandbox::with([("d", file_of((0..12_000).map(row)))]);
    let run = |query| sandbox.run_with("sql --threads 2 --memory-limit 16MB --format csv", &[query]);
    let spills = |query: &'static str| {
        let plan =
            sandbox.run_with("sql --threads 2 --memory-limit 16MB", &[&format!("EXPLAIN ANALYZE {query}")]);
        plan.ok().split("spill_count=").skip(1).any(|count| !count.starts_with('0'))
    };
    let sort = "SELECT id, text FROM 'd' ORDER BY text";
    let sorted: Vec<i64> =
        run(sort).ok().lines().skip(1).map(|line| line.split(',').nth(1).unwrap().parse().unwrap()).collect();
    assert!(sorted.into_iter().eq(0..12_000) && spills(sort));
    let join = "SELECT count(*) AS n FROM 'd' a JOIN 'd' b ON a.text = b.text";
    assert!(run(join).ok() == "n\n12000\n" && spills(join));
}

#[test]
fn thousands_of_sparse_features_are_columns() {
    let row = |id: i64| {
        (id * 100..id * 100 + 100).map(|n| (format!("f{n}"), Feature::int64s([n]))).collect::<Example>()
    };
    let sandbox = Sandbox::with([("d", file_of((0..30).map(|id| row(id).encode_to_vec())))]);
    sandbox.run("convert d -o d.parquet").ok();
    for table in ["d", "d.parquet"] {
        assert_eq!(
            sandbox.sql(&format!("SELECT sum(f2999) AS s, count(*) AS n FROM '{table}'")).ok(),
            "s,n\n2999,30\n"
        );
    }
}

#[test]
fn a_plain_wildcard_gives_what_naming_its_columns_does() {
    let sandbox = Sandbox::with([("d/k=1/a", rows(0..5)), ("d/k=2/a", rows(5..6))]);
    for (rest, expected) in [
        ("'d' WHERE id = 3", "id,name,k\n3,n3,1\n"),
        ("'d' AS t WHERE t.id > (SELECT 4) LIMIT 5 OFFSET 0", "id,name,k\n5,n5,2\n"),
        ("'d' t (a, b, c) WHERE a = 0", "a,b,c\n0,n0,1\n"),
        ("read_tfrecord('d') WHERE k = 2 LIMIT 1", "id,name,k\n5,n5,2\n"),
        ("'d' ORDER BY 1 DESC LIMIT 1", "id,name,k\n5,n5,2\n"),
        ("'d' a JOIN 'd' b USING (id, name, k) WHERE a.id = 5", "id,name,k\n5,n5,2\n"),
        ("v", "n\n6\n"),
    ] {
        let query = format!("CREATE VIEW v AS SELECT count(*) n FROM 'd'; SELECT * FROM {rest}");
        assert_eq!(sandbox.sql(&query).ok(), expected, "{rest}");
    }
}

#[test]
fn a_time_that_has_no_text_is_an_error_and_not_a_complaint_in_its_cell() {
    let sandbox = Sandbox::with([]);
    for format in ["sql --format jsonl", "sql --format csv"] {
        for (kind, far) in
            [("Timestamp(ms)", i64::MAX), ("Timestamp(s)", i64::MIN + 1), ("Duration(s)", i64::MAX)]
        {
            let query =
                |n: i64| format!("SELECT arrow_cast(n, '{kind}') AS t FROM (VALUES (NULL), ({n}), (1)) v(n)");
            sandbox.run_with(format, &[&query(0)]).ok();
            let run = sandbox.run_with(&format!("{format} -o out"), &[&query(far)]);
            run.fails(1, &["\"t\" has a time too far out"]);
        }
    }
}
