//! The libraries inside somebody else's program: its runtime, its DataFusion session, its arrow-rs code.

use std::error::Error as _;
use std::io;
use std::process::Command;
use std::sync::Arc;

use tfarrow_sql::datafusion::arrow::array::{AsArray, RecordBatch, RecordBatchReader};
use tfarrow_sql::datafusion::arrow::datatypes::Int64Type;
use tfarrow_sql::datafusion::arrow::util::pretty::pretty_format_batches;
use tfarrow_sql::datafusion::execution::object_store::ObjectStoreUrl;
use tfarrow_sql::datafusion::object_store::ObjectStoreExt;
use tfarrow_sql::datafusion::object_store::memory::InMemory;
use tfarrow_sql::datafusion::prelude::SessionContext;
use tfarrow_sql::{Error, ErrorKind, Output, Selection, Session};

use crate::sandbox::{ROW_BYTES, Sandbox, rows};

fn numbers(batches: &[RecordBatch]) -> Vec<i64> {
    batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
}

fn our_context() -> SessionContext {
    let context = SessionContext::new();
    tfarrow_sql::register(&context, &Default::default()).unwrap();
    context
}

#[tokio::test]
async fn a_users_own_object_store_is_read_and_not_kept() {
    let context = our_context();
    let store = Arc::new(InMemory::new());
    store.put(&"in/a".into(), rows(0..3).into()).await.unwrap();
    store.put(&"in/b".into(), rows(3..5).into()).await.unwrap();
    // A scheme that only this context knows, so that nothing else could answer.
    let url = ObjectStoreUrl::parse("memory://mine").unwrap();
    context.register_object_store(url.as_ref(), Arc::clone(&store) as _);
    for input in ["memory://mine/in/", "memory://mine/in/*"] {
        let query = context.sql(&format!("SELECT id FROM '{input}' ORDER BY 1")).await.unwrap();
        assert_eq!(numbers(&query.collect().await.unwrap()), [0, 1, 2, 3, 4]);
    }
    assert!(our_context().sql("SELECT id FROM 'memory://mine/in/'").await.is_err());

    drop(context);
    // A reading thread may take a moment to end.
    for _ in 0..3000 {
        if Arc::strong_count(&store) == 1 {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("the store has outlived its context");
}

#[tokio::test]
async fn explain_analyze_tells_what_the_scan_read() {
    let sandbox = Sandbox::with([("d/k=1/a", rows(1..4)), ("d/k=2/a", rows(4..9)), ("d/k=3/a", rows(1..2))]);
    let query = format!("EXPLAIN ANALYZE SELECT id FROM '{}' WHERE k = 2", sandbox.path("d").display());
    let plan = our_context().sql(&query).await.unwrap().collect().await.unwrap();
    let plan = pretty_format_batches(&plan).unwrap().to_string();
    let scan = plan.lines().find(|line| line.contains("DataSourceExec")).unwrap();
    for metric in ["output_rows=5", "files_pruned=2", &format!("bytes_scanned={}", 5 * ROW_BYTES)] {
        assert!(scan.contains(metric), "{metric}: {scan}");
    }
}

#[test]
fn a_session_works_inside_any_tokio_runtime() {
    let sandbox = Sandbox::with([("in", rows(0..5))]);
    let work = async |name: &str| {
        let session = Session::new(Default::default());
        let mut selection = Selection::default();
        selection.filter = Some("id > 2".to_owned());
        session.convert([sandbox.path("in")], &selection, &Output::new(sandbox.path(name))).unwrap();
        session.register("t", [sandbox.path(name)]).unwrap();
        let query = &session.parse("SELECT sum(id) FROM t").unwrap()[0];
        numbers(&session.execute(query, |batches| batches.collect::<Result<Vec<_>, _>>()).unwrap())
    };
    let one_thread = tokio::runtime::Builder::new_current_thread().build().unwrap();
    assert_eq!(one_thread.block_on(work("one.parquet")), [7]);
    assert_eq!(tokio::runtime::Runtime::new().unwrap().block_on(work("many.parquet")), [7]);
}

#[test]
fn batches_are_a_reader_of_arrow_rs_whose_errors_stay_ours() {
    let mut damaged = rows(0..5);
    *damaged.last_mut().unwrap() ^= 1;
    let sandbox = Sandbox::with([("whole", rows(0..5)), ("damaged", damaged)]);
    let read = |name: &str| {
        Session::new(Default::default()).read([sandbox.path(name)], &Selection::default(), |batches| {
            let reader = batches.into_arrow();
            assert_eq!(reader.schema().field(0).name(), "id");
            Ok(reader.collect::<Result<Vec<_>, _>>()?)
        })
    };
    assert_eq!(numbers(&read("whole").unwrap()), [0, 1, 2, 3, 4]);
    let error = read("damaged").unwrap_err();
    assert_eq!((error.kind(), error.position().unwrap().record), (ErrorKind::Data, 4));
    assert!(matches!(error.source().unwrap().downcast_ref(), Some(tfarrow_core::Damage::PayloadChecksum)));
}

#[test]
fn an_error_keeps_its_source_and_the_command_says_it_once() {
    let error = Error::from(io::Error::new(io::ErrorKind::PermissionDenied, "locked"));
    assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().to_string(), "locked");

    let session = Session::new(Default::default());
    let error = session
        .execute(&session.parse("SELECT 1 / 0").unwrap()[0], |rows| rows.collect::<Result<Vec<_>, _>>());
    assert!(error.unwrap_err().source().unwrap().is::<tfarrow_sql::datafusion::error::DataFusionError>());
    assert_eq!(Sandbox::with([]).sql("SELECT 1 / 0").stderr.matches("by zero").count(), 1);
}

#[tokio::test]
async fn a_users_own_hash_stays_and_our_tables_can_be_sampled() {
    let context = SessionContext::new();
    let sandbox = Sandbox::with([("d", rows(0..9))]);
    context.register_udf((*tfarrow_sql::datafusion::functions::math::abs()).clone().with_aliases(["hash"]));
    tfarrow_sql::register(&context, &Default::default()).unwrap();
    let query = format!("SELECT hash(-count(*)) FROM '{}' TABLESAMPLE (4 ROWS)", sandbox.path("d").display());
    assert_eq!(numbers(&context.sql(&query).await.unwrap().collect().await.unwrap()), [4]);
}

#[tokio::test]
async fn a_users_other_queries_keep_their_plans() {
    let query = "EXPLAIN SELECT column1, max(column2) FROM (VALUES (1, 2), (3, 4)) GROUP BY 1 ORDER BY 2 DESC LIMIT 1";
    let explain = async |context: SessionContext| {
        pretty_format_batches(&context.sql(query).await.unwrap().collect().await.unwrap())
            .unwrap()
            .to_string()
    };
    let stock = explain(SessionContext::new()).await;
    assert!(stock.contains("lim=[1]"), "{stock}");
    assert_eq!(explain(our_context()).await, stock);
}

#[tokio::test]
async fn a_data_set_with_steps_is_a_table_and_a_reader() {
    let sandbox = Sandbox::with([("d/a", rows(0..5)), ("d/b", rows(5..10))]);
    let data = tfarrow::open([sandbox.path("d")]).unwrap().limit(8).unwrap().filter("id % 2 = 1").unwrap();
    let data = data.set("twice", "id * 2").unwrap().select(["twice"]).unwrap();
    assert_eq!(numbers(&data.reader().unwrap().collect::<Result<Vec<_>, _>>().unwrap()), [2, 6, 10, 14]);
    let context = SessionContext::new();
    context.register_table("t", data.table_provider()).unwrap();
    let query = context.sql("SELECT sum(twice) FROM t WHERE twice > 2").await.unwrap();
    assert_eq!(numbers(&query.collect().await.unwrap()), [30]);
}

#[test]
fn a_cached_data_set_keeps_its_steps_and_reads_the_columns_that_were_asked_for_from_the_cache() {
    const INSIDE: &str = "TFARROW_TEST_HAS_OWN_CACHE";
    let sandbox = Sandbox::with([("d/a", rows(0..5)), ("d/b", rows(5..10))]);
    // Only the environment says where the cache is, and other tests share this one's. So the test starts itself again.
    if std::env::var_os(INSIDE).is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again
            .arg("a_cached_data_set_keeps_its_steps")
            .env(INSIDE, "1")
            .env("TFARROW_CACHE", sandbox.path("cache"));
        let done = again.output().unwrap();
        assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stdout));
        assert!(!sandbox.list("cache/columns").is_empty());
        return;
    }

    let is_served = |data: &tfarrow::Dataset, column: &str| {
        data.select([column])
            .unwrap()
            .explain()
            .unwrap()
            .contains("from the cache: the columns for 2 of 2 files")
    };
    let odd = tfarrow::open([sandbox.path("d")]).unwrap().filter("id % 2 = 1").unwrap();
    assert!(!is_served(&odd, "id"));

    let cached = odd.cache(Some(&["id"])).unwrap();
    assert!(is_served(&cached, "id"));
    assert!(!is_served(&cached, "name"));
    let ids = cached.select(["id"]).unwrap().reader().unwrap();
    assert_eq!(numbers(&ids.collect::<Result<Vec<_>, _>>().unwrap()), [1, 3, 5, 7, 9]);

    assert!(is_served(&odd.cache(None).unwrap(), "name"));
    assert!(odd.cache(Some(&["absent"])).is_err());
}
