//! Answers that DataFusion alone gets wrong. The expected ones follow from the inputs by hand.

use tfarrow_core::proto::Feature;

use crate::sandbox::{Run, Sandbox, example, file_of, rows};

/// The NaN that an x86 processor makes, which has its sign set.
const COMPUTED_NAN: f32 = f32::from_bits(0xffc0_0000);

fn data() -> Sandbox {
    let record = |(run, loss, big): (&str, f32, i64)| {
        example([
            ("run", Feature::bytes([run])),
            ("loss", Feature::floats([loss])),
            ("big", Feature::int64s([big])),
        ])
    };
    let records = [
        ("a", 6.05, i64::MAX),
        ("a", COMPUTED_NAN, i64::MAX),
        ("a", 7.0, -i64::MAX),
        ("b", 6.5, 1),
        ("b", f32::NAN, 2),
        ("c", -0.0, 3),
    ];
    Sandbox::with([("d", file_of(records.map(record))), ("left", rows(0..3)), ("right", rows(2..5))])
}

/// The rows of a result, without its header, with `;` between them.
#[track_caller]
fn answer(run: &Run) -> String {
    run.ok().lines().skip(1).collect::<Vec<_>>().join(";")
}

#[track_caller]
fn assert_answers<const N: usize>(cases: [(&str, &str); N]) {
    let sandbox = data();
    for (query, expected) in cases {
        assert_eq!(answer(&sandbox.sql(query)), expected, "{query}");
    }
}

#[track_caller]
fn assert_refusals<const N: usize>(cases: [(&str, &str); N]) {
    let sandbox = data();
    for (query, reason) in cases {
        sandbox.write("query.sql", query.as_bytes());
        let run = sandbox.run("sql -f query.sql");
        run.fails(1, &[reason]);
        for debug_text in ["Internal error", "github", "Some(", "Span(", "panicked"] {
            assert!(!run.stderr.contains(debug_text), "{}", run.stderr);
        }
    }
}

#[test]
fn every_nan_is_one_value_above_all_numbers() {
    assert_answers([
        ("SELECT run, min(loss) FROM 'd' WHERE run < 'c' GROUP BY 1 ORDER BY 2", "a,6.05;b,6.5"),
        ("SELECT run FROM 'd' GROUP BY 1 HAVING isnan(max(loss)) ORDER BY 1", "a;b"),
        ("SELECT count(*) FROM 'd' WHERE loss < 7", "3"),
        ("SELECT count(DISTINCT loss) FROM 'd'", "5"),
        ("SELECT run FROM 'd' ORDER BY loss LIMIT 2", "c;a"),
        ("SELECT run FROM 'd' WHERE loss = 0", "c"),
    ]);
}

#[test]
fn a_float32_equals_what_it_prints_as() {
    assert_answers([
        ("SELECT count(*) FROM 'd' WHERE loss = 6.05", "1"),
        ("SELECT count(*) FROM 'd' WHERE loss IN (6.05, 6.5)", "2"),
        ("SELECT count(*) FROM 'd' WHERE loss BETWEEN 6 AND 6.05", "1"),
        ("CREATE VIEW v AS SELECT * FROM 'd' WHERE loss = 6.05; SELECT count(*) FROM v", "1"),
        ("SELECT count(*) FROM 'd' WHERE loss::double = 6.05", "0"),
    ]);
}

#[test]
fn the_where_option_means_what_the_clause_means() {
    let sandbox = data();
    for (condition, runs) in [("loss = 6.05", "a"), ("loss < 6.1", "a;c"), ("loss > 100", "a;b")] {
        assert_eq!(
            answer(&sandbox.run_with("head d --columns run --format csv --where", &[condition])),
            runs
        );
    }
    sandbox.run_with("head d --where", &["big + 1 > 0"]).fails(1, &["does not fit"]);
}

#[test]
fn integers_do_not_wrap() {
    assert_answers([("SELECT sum(big) FROM 'd' WHERE run = 'a'", "9223372036854775807")]);
    assert_refusals([
        ("SELECT sum(big) FROM 'd'", "does not fit"),
        ("SELECT sum(big) OVER () FROM 'd'", "does not fit"),
        ("SELECT big + 1 FROM 'd'", "does not fit"),
        ("SELECT big * 2 FROM 'd'", "does not fit"),
    ]);
}

#[test]
fn joins_and_set_operations_keep_every_row() {
    assert_answers([
        ("SELECT id FROM 'left' FULL JOIN 'right' USING (id) ORDER BY 1", "0;1;2;3;4"),
        ("SELECT id FROM 'left' NATURAL RIGHT JOIN 'right' ORDER BY 1", "2;3;4"),
        ("SELECT run FROM 'd' EXCEPT ALL SELECT 'a' ORDER BY 1", "a;a;b;b;c"),
        ("SELECT run FROM 'd' INTERSECT ALL VALUES ('a'), ('a')", "a;a"),
        ("SELECT count(*) FROM 'left' WHERE NOT (id IN (SELECT nullif(id, 4) FROM 'right'))", "0"),
        ("SELECT count(*) FROM (SELECT * FROM 'left' ORDER BY random() LIMIT 2)", "2"),
        ("SELECT count(*) FROM (SELECT * FROM 'left' ORDER BY random() LIMIT 5 OFFSET 2)", "1"),
        ("SELECT count(*) FROM (SELECT * FROM 'left' ORDER BY random() OFFSET 1)", "2"),
        ("SELECT 7 FROM (SELECT * FROM 'left' ORDER BY random())", "7;7;7"),
    ]);
}

#[test]
fn clauses_that_datafusion_ignores_are_honoured() {
    assert_answers([
        ("FROM 'left' ORDER BY id", "0,n0;1,n1;2,n2"),
        ("COPY (FROM 'left') TO 'copy.tfrecord'; SELECT sum(id) FROM 'copy.tfrecord'", "3"),
        (
            "SELECT sum(id) OVER (w ORDER BY id) FROM 'left' WINDOW w AS (PARTITION BY id % 2) ORDER BY id",
            "0;1;2",
        ),
        ("SELECT count(*) FROM 'left' WHERE name SIMILAR TO 'n'", "0"),
    ]);
    let run =
        data().sql("CREATE TABLE m AS FROM 'left'; DELETE FROM m WHERE false; SELECT sum(id) + 10 FROM m");
    assert_eq!(run.ok().lines().last(), Some("13"));
}

#[test]
fn clauses_that_datafusion_ignores_are_refused() {
    assert_refusals([
        ("SELECT * FROM 'd' TABLESAMPLE (BUCKET 1 OUT OF 4)", "is not supported"),
        ("SELECT * FROM 'd' PREWHERE big = 1", "PREWHERE is not supported"),
        ("SELECT * ILIKE 'r%' FROM 'd'", "ILIKE is not supported"),
        ("SELECT run, count(*) FROM 'd' GROUP BY run WITH ROLLUP", "GROUP BY ROLLUP (a, b)"),
        (
            "SELECT * FROM generate_series(1, 3) WITH ORDINALITY",
            "WITH ORDINALITY or WITH OFFSET is not supported",
        ),
        ("SELECT abs(big) FILTER (WHERE big > 1) FROM 'd'", "FILTER is not supported for abs"),
        ("CREATE TABLE m AS FROM 'd'; DELETE FROM m LIMIT 1", "DELETE with LIMIT"),
        ("CREATE TABLE m AS FROM 'd'; EXPLAIN DELETE FROM m", "EXPLAIN of a DELETE"),
    ]);
}

#[test]
fn a_mistake_in_a_query_gets_plain_words() {
    assert_refusals([
        ("SELECT * FROM 'd' WHERE row_number() OVER () = 1", "window"),
        ("SELECT sum(run) FROM 'd'", "sum"),
        ("SELECT length() FROM 'd'", "length"),
        ("SELECT * FROM 'd' a SEMI JOIN 'd' b ON true", "LEFT SEMI JOIN"),
        ("SELEC 1", "the SQL is not valid"),
    ]);
}

#[test]
fn a_generated_filter_can_have_thousands_of_terms() {
    let sandbox = data();
    let terms: Vec<_> = (2..5_000).map(|id| format!("id = {id}")).collect();
    sandbox.write("query.sql", format!("SELECT id FROM 'left' WHERE {}", terms.join(" OR ")).as_bytes());
    assert_eq!(answer(&sandbox.run("sql -f query.sql --format csv")), "2");
}

#[test]
fn a_statement_past_a_limit_is_refused() {
    let many = |text: &str| text.repeat(100_000);
    assert_refusals([
        (&format!("SELECT 1{}", ", 1".repeat(500_000)), "1000000 words"),
        (&format!("SELECT 1{}", many(" + 1")), "2000 operators deep"),
        (&format!("SELECT 1{}", " UNION SELECT 1".repeat(3_000)), "2000 queries and tables"),
        (&format!("SELECT {}1{}", "(".repeat(60), ")".repeat(60)), "50 deep"),
        (&format!("{}SELECT 1", many("EXPLAIN ")), "200 deep"),
        (&format!("SELECT NULL::int{}", many("[]")), "200 deep"),
        (&format!("SELECT NULL::{}int{}", many("ARRAY<"), many(">")), "200 deep"),
        (&format!("SELECT NULL::{}int{}", many("STRUCT(a "), many(")")), "200 deep"),
        (&format!("SELECT a{} FROM 'd'", many("[1].b")), "200 deep"),
    ]);
}
