//! Pivots, parameters and messages. `tests/python/test_answers.py` holds the answers to DuckDB's.

use crate::sandbox::{Sandbox, rows};

fn scores() -> Sandbox {
    Sandbox::with([("s.csv", b"step,tag,value\n1,it's,1\n1,\"a\"\"b\",2\n2,it's,3\n2,,4\n".to_vec())])
}

#[test]
fn a_pivot_takes_its_columns_from_the_data_and_they_stay_text() {
    let expected = [r#"{"step":1,"a\"b":2,"it's":1}"#, r#"{"step":2,"a\"b":null,"it's":3}"#];
    for query in [
        "PIVOT 's.csv' ON tag USING sum(value) ORDER BY step",
        "SELECT * FROM 's.csv' PIVOT (sum(value) FOR tag IN (ANY ORDER BY tag)) ORDER BY step",
        "CREATE VIEW v AS SELECT 1 AS pivot; CREATE TABLE t AS PIVOT 's.csv' ON tag USING sum(value); FROM t ORDER BY 1",
    ] {
        scores().run_with("sql --format jsonl", &[query]).prints(&expected);
    }
}

#[test]
fn a_pivot_of_too_many_values_is_refused() {
    let many = "PIVOT (SELECT value AS n, 1 AS x FROM generate_series(1, 1001)) ON n USING max(x)";
    scores().sql(many).fails(1, &["1000"]);
}

#[test]
fn what_is_not_supported_names_the_way_that_works() {
    let sandbox = scores();
    sandbox.sql("SELECT * FROM 's.csv' UNPIVOT (v FOR name IN (step, value))").fails(1, &["UNPIVOT", "hint"]);
    for query in [
        "SELECT * FROM unnest([1]) WITH ORDINALITY",
        "SELECT s.a FROM (SELECT [1] AS steps) t, unnest(t.steps) s",
        "SELECT s FROM (SELECT [1] AS steps) t LATERAL VIEW explode(steps) v AS s",
        "SELECT unnest([[1]], recursive := true)",
    ] {
        sandbox.sql(query).fails(1, &["unnest =>"]);
    }
    let structs = "FROM (SELECT named_struct('a', 1, 'b', 2) AS s)";
    sandbox.sql(&format!("SELECT s.* {structs}")).fails(1, &["unnest(s)"]);
    sandbox.sql(&format!("SELECT unnest(s) {structs}")).prints(&["s.a,s.b", "1,2"]);
}

#[test]
fn a_query_that_starts_with_from_needs_no_select_before_its_filter() {
    for query in [
        "FROM 's.csv' WHERE value = 3",
        "SELECT 1; from 's.csv' where value IN (SELECT 3) ORDER BY step",
        "FROM (FROM 's.csv' WHERE step = 2) WHERE tag IS NOT NULL",
        "WITH own AS (FROM 's.csv' WHERE value = 3) FROM own",
        "WITH a AS (FROM 's.csv'), b (n) AS (SELECT 3) FROM a WHERE value = (SELECT max(n) FROM b)",
        "FROM 's.csv' WHERE step = 2 EXCEPT SELECT * FROM 's.csv' WHERE value = 4",
        "FROM 's.csv' SELECT step, tag, value WHERE value = 3",
        "FROM 's.csv' WHERE false UNION ALL BY NAME FROM 's.csv' WHERE value = 3",
        "(FROM 's.csv' WHERE step = 2) INTERSECT FROM 's.csv' WHERE value < 4",
        "FROM 's.csv' WHERE value IN (FROM generate_series(3, 4) WHERE value < 4)",
    ] {
        assert!(scores().sql(query).ok().ends_with("step,tag,value\n2,it's,3\n"), "{query}");
    }
    assert_eq!(scores().sql("SUMMARIZE FROM 's.csv' WHERE step = 2").ok().lines().count(), 4);
    // These only look like the start of a query.
    for query in [
        "SELECT explain FROM (SELECT 1 AS explain) WHERE true",
        "SELECT union FROM (SELECT 1 AS union)",
        "SELECT intersect / union FROM (SELECT 2 AS intersect, 2 AS union)",
        "SELECT DISTINCT ON (union) union FROM (SELECT 1 AS union)",
        "SELECT 2 IS DISTINCT FROM union FROM (SELECT 1 AS union)",
        "SELECT n FROM (SELECT 1 AS n, 'a' AS union) WHERE substring(union FROM 1) = 'a'",
        "SELECT n AS union FROM (SELECT 1 AS n) WHERE (n IS DISTINCT FROM 2)",
        "WITH t AS (SELECT 1 AS n) SELECT abs(n) FROM t WHERE true",
        "SELECT '2020-01-01'::timestamp with time zone IS NULL OR abs(n) = abs(1) FROM (SELECT 1 AS n) WHERE true",
    ] {
        assert!(matches!(scores().sql(query).ok().lines().last(), Some("1" | "true")), "{query}");
    }
}

#[test]
fn a_lambda_keeps_its_variable_apart_from_the_columns_below_it() {
    let groups = "SELECT max(step) AS step, max(value) AS v FROM 's.csv' GROUP BY step, value, tag";
    let query = format!("SELECT array_transform([10], v -> v + step)[1] + v AS n FROM ({groups}) ORDER BY n");
    scores().sql(&query).prints(&["n", "12", "13", "15", "16"]);
}

#[test]
fn a_syntax_error_points_at_its_place() {
    let run = scores().sql("SELECT '日本',\n\t'日本' x y FROM 's.csv'");
    run.fails(1, &[]);
    let lines: Vec<_> = run.stderr.lines().collect();
    let caret = lines.iter().position(|line| line.trim() == "^").unwrap();
    let before_the_fault = lines[caret - 1].split(" y ").next().unwrap();
    // Each of the two signs is two cells wide.
    assert_eq!(lines[caret].find('^'), Some(before_the_fault.chars().count() + 3), "{}", run.stderr);
}

#[test]
fn a_parameter_is_a_value() {
    let sandbox = Sandbox::with([("d", rows(0..9))]);
    let query = "SELECT id FROM 'd' WHERE name = $name OR id = $id ORDER BY id";
    sandbox.run_with("sql --format csv --param id=3 --param name=n5", &[query]).prints(&["id", "3", "5"]);
    sandbox
        .run_with("sql --format csv --param id=3 --param", &["name=' OR true --", query])
        .prints(&["id", "3"]);
}
