"""`compare` against SciPy and against Python's own sets, and its page in a real browser."""

import collections
import json
import random
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from browser import HOSTILE, chromium
from rows import ROWS, encode, write_examples
from scipy.spatial.distance import chebyshev, jensenshannon
from workloads import blobs, entry, field, floats, frame, ints

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")


def measures(a, b):
    a, b = (np.array(counts) / sum(counts) for counts in (a, b))
    return pytest.approx([chebyshev(a, b), jensenshannon(a, b, base=2) ** 2], abs=1e-9)


def day(rng, count, shift):
    return {
        "word": [f"w{n}" for n in rng.zipf(1.3 + shift / 4, count) % 3000],
        "label": rng.binomial(9, 0.3 + shift / 10, count).tolist(),
        "amount": rng.lognormal(shift / 2, 1, count).astype("f4").tolist(),
        "stamp": (1_700_000_000_000 + rng.integers(0, 10**6 * (1 + shift), count)).tolist(),
    }


def write_day(folder, columns):
    makers = {"word": lambda text: blobs(text.encode()), "amount": lambda number: floats([number])}
    records = [
        [entry(name, makers.get(name, lambda n: ints([n]))(value)) for name, value in zip(columns, row, strict=True)]
        for row in zip(*columns.values(), strict=True)
    ]
    folder.mkdir()
    for shard in range(3):
        write_examples(folder / f"part-{shard}", records[shard::3])


@pytest.mark.parametrize("seed", range(3))
def test_the_measures_are_those_of_scipy(tmp_path, seed):
    rng = np.random.default_rng(seed)
    days = [day(rng, 9000, 0), day(rng, 4000, 1)]
    write_day(tmp_path / "a", days[0])
    write_day(tmp_path / "b", days[1])
    report = tfarrow.compare(tmp_path / "a", tmp_path / "b", threads=3)
    features = {feature["name"]: feature for feature in report["features"]}
    for name in ("word", "label"):
        counted = [collections.Counter(side[name]) for side in days]
        expected = measures(*([side[value] for value in counted[0] | counted[1]] for side in counted))
        assert [features[name]["l_infinity"], features[name]["jensen_shannon"]] == expected
    for name in ("amount", "stamp"):
        ranges = [shared["range"] for shared in features[name]["bins"]]
        counts = [[sum(low <= value <= high for value in side[name]) for low, high in ranges] for side in days]
        assert 15 <= len(ranges) <= 21 and [sum(side) for side in counts] == [9000, 4000]
        assert [features[name]["l_infinity"], features[name]["jensen_shannon"]] == measures(*counts)
    drifts = [max(feature["l_infinity"], feature["jensen_shannon"]) for feature in report["features"]]
    assert drifts == sorted(drifts, reverse=True)
    assert report == tfarrow.compare(tmp_path / "a", tmp_path / "b", threads=1) | {"features": report["features"]}

    same = tfarrow.compare(tmp_path / "a", pa.table(days[0]).take(rng.permutation(9000)), max_drift=0)
    assert same.ok and same["shared_rows"] == 9000
    assert not tfarrow.compare(tmp_path / "a", tmp_path / "b", max_drift=drifts[0] - 1e-6).ok
    assert tfarrow.compare(tmp_path / "a", tmp_path / "b", max_drift=drifts[0]).ok


@pytest.mark.parametrize("memory", [None, "1MB"])
def test_shared_and_repeated_rows_are_exact(tmp_path, memory):
    chance = random.Random(0)

    def row():
        return chance.randrange(3000), chance.choice([None, "", "a"]), chance.choice([None, (), (1,), (1, 2), (2, 1)])

    def record(number, text, items):
        entries = [entry("n", ints([number]))]
        entries += [] if text is None else [entry("text", blobs(text.encode()))]
        entries += [] if items is None else [entry("items", ints(items))]
        return chance.sample(entries, len(entries))

    a, b = [row() for _ in range(40_000)], [row() for _ in range(25_000)]
    write_examples(tmp_path / "a", [record(*values) for values in a])
    write_examples(tmp_path / "b", [record(*values) for values in b])

    def whole(values):
        return *values[:2], values[2] or None

    for key, of in [(None, whole), (["n", "text"], lambda values: values[:2])]:
        report = tfarrow.compare(tmp_path / "a", tmp_path / "b", key=key, memory_limit=memory)
        keys, in_a = [list(map(of, a)), list(map(of, b))], set(map(of, a))
        assert report["shared_rows"] == sum(values in in_a for values in keys[1])
        assert report["shared_examples"]
        assert all(keys[0][x["record"]] == keys[1][y["record"]] for x, y in report["shared_examples"])
        for side, own in zip("ab", keys, strict=True):
            assert report[side]["duplicates"] == len(own) - len(set(own))
            pairs = [(x["record"], y["record"]) for x, y in report[side]["duplicate_examples"]]
            assert pairs and all(x < y and own[x] == own[y] for x, y in pairs)


def test_any_two_tables_can_be_compared(command, tmp_path):
    write_examples(tmp_path / "t", [[entry("n", ints([n])), entry("s", blobs(b"ab"[: n % 3]))] for n in range(6)])
    columns = {"s": ["", "a", "ab", "a"], "n": [0, 1, 2, 9]}
    pq.write_table(pa.table(columns).cast(pa.schema([("s", pa.string()), ("n", pa.int8())])), tmp_path / "t.parquet")
    data = tfarrow.open(tmp_path / "t")
    others = [tmp_path / "t.parquet", pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)]
    for other in [*others, tfarrow.sql("FROM t", {"t": others[0]})]:
        assert tfarrow.compare(data, other)["shared_rows"] == 3
        assert tfarrow.inspect(other)["records"] == 4
    assert tfarrow.compare(data, others[0], where="n > 0")["shared_rows"] == 2
    assert tfarrow.inspect(data, where="n > 0")["records"] == 5
    by_command = json.loads(command("compare", tmp_path / "t", others[0], "--json").stdout)
    assert by_command == tfarrow.compare(tmp_path / "t", others[0])
    assert [feature["type_changed"] for feature in by_command["features"] if feature["name"] == "n"] == [True]
    assert tfarrow.compare(data, others[1], where="n > 0")["shared_rows"] == 2


def test_the_page_has_both_histograms_and_keeps_data_as_text(command, tmp_path):
    for name, shift in [("<i>a", 0), ("b", 50)]:
        records = [[entry("x", floats([n / 3 + shift])), entry(HOSTILE, blobs(HOSTILE.encode()))] for n in range(300)]
        write_examples(tmp_path / name, records)
    command("compare", "<i>a", "b", "--html", "page.html")
    command("compare", "<i>a", "b", "--html", "page.html", status=1)
    dom = chromium(tmp_path, "--dump-dom", (tmp_path / "page.html").as_uri())
    assert "&lt;script&gt;document.title" in dom and "<svg" in dom
    assert (dom.count("<img"), dom.count("<script"), dom.count("<i>"), dom.count("://")) == (0, 0, 0, 0)
    assert 'sandbox=""' in tfarrow.compare(tmp_path / "<i>a", tmp_path / "b")._repr_html_()


def feature_list(*steps):
    return field(2, entry("v", b"".join(field(1, ints(step)) for step in steps)))


def context(value):
    return field(1, entry("v", value))


@pytest.mark.parametrize(
    ("shared", "only_in_b"),
    [
        ([context(ints([])), context(ints([1]))], context(ints([1, 2]))),
        ([context(ints([1])), context(ints([2]))], context(blobs(b"x"))),
        ([context(floats([0.1])), context(floats([2.5]))], context(ints([7]))),
        ([feature_list([1]), feature_list([1], [2]), feature_list([], [3]), feature_list()], feature_list([1, 2])),
    ],
)
def test_equal_records_are_equal_whatever_type_other_records_give_the_feature(tmp_path, shared, only_in_b):
    (tmp_path / "a").write_bytes(b"".join(map(frame, shared)))
    (tmp_path / "b").write_bytes(b"".join(map(frame, [*shared, only_in_b])))
    with warnings.catch_warnings(action="ignore"):
        report = tfarrow.compare(tmp_path / "a", tmp_path / "b")
    assert (report["shared_rows"], report["b"]["duplicates"]) == (len(shared), 0)


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_a_file_equals_its_own_export(command, tmp_path, name):
    (tmp_path / "rows").write_bytes(b"".join(map(encode, ROWS[:300])))
    records = [
        [
            entry("f", floats([n / 10 if n else float("nan")])),
            entry("fs", floats([n / 7, 1e15 / (n + 1)])),
            entry("formula", blobs(b"=%d" % n)),
            entry("digits", blobs(b"%d" % n)),
        ]
        for n in range(300)
    ]
    write_examples(tmp_path / "more", records)
    for source in ["rows", "more"]:
        command("convert", source, "-o", name, "--overwrite")
        for sides in [(source, name), (name, source)]:
            report = json.loads(command("compare", *sides, "--json", "--max-drift", 0).stdout)
            assert (report["shared_rows"], report["drifted"]) == (300, [])


def test_a_csv_column_that_does_not_fit_the_other_table_is_compared_as_it_is(tmp_path):
    (tmp_path / "t.csv").write_text("v\nx\ny\n")
    report = tfarrow.compare(pa.table({"v": [1, None]}), tmp_path / "t.csv")
    assert (report["shared_rows"], report["b"]["duplicates"]) == (0, 0)


@pytest.mark.parametrize("key", [None, "v"])
@pytest.mark.parametrize("other", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize(
    ("values", "cells"),
    [
        ([1, 20, None], ["1", "20.0", ""]),
        ([1.5, 2.0, 1e-7], ["1.50", "2", "1e-07"]),
        ([True, False, None], ["True", "false", ""]),
        ([[1, 2], [3], []], ['"[1, 2]"', "[3]", "[]"]),
    ],
)
def test_a_cell_that_does_not_fit_hides_no_other_row(tmp_path, values, cells, other, key):
    tfarrow.write(pa.table({"id": [0, 1, 2], "v": values}), typed := tmp_path / f"typed.{other}")
    if other == "csv" and isinstance(values[0], list):
        cells = [line.split(",", 1)[1] for line in typed.read_text().splitlines()[1:]]
    lines = ["id,v", *(f"{n},{cell}" for n, cell in enumerate(cells)), "2,oops", "2,oops", "2,other"]
    (odd := tmp_path / "odd.csv").write_text("\n".join(lines))
    for sides, side in [((typed, odd), "b"), ((odd, typed), "a")]:
        report = tfarrow.compare(*sides, key=key)
        assert (report["shared_rows"], report[side]["duplicates"]) == (3, 1)


def test_a_json_value_that_does_not_fit_hides_no_row_of_a_csv_file(tmp_path):
    (odd := tmp_path / "odd.jsonl").write_text('{"v": 1.50}\n{"v": 2}\n{"v": "x"}\n')
    (typed := tmp_path / "typed.csv").write_text("v\n1.5\n2.0\n")
    assert [tfarrow.compare(*sides)["shared_rows"] for sides in [(odd, typed), (typed, odd)]] == [2, 2]


def test_a_code_with_leading_zeros_is_not_another_csv_files_number(tmp_path):
    (tmp_path / "a.csv").write_text("v\n7\n8\n")
    (tmp_path / "b.csv").write_text("v\n007\n07\n8\nx\n")
    report = tfarrow.compare(tmp_path / "a.csv", tmp_path / "b.csv")
    assert (report["shared_rows"], report["b"]["duplicates"]) == (1, 0)


@pytest.mark.parametrize("start", [1_700_000_000, 2**60, -(2**62)])
@pytest.mark.parametrize("count", [40, 200_000])
def test_disjoint_integers_have_drifted_however_large_and_beside_any_tail(start, count):
    tail = np.arange(count // 4) * (abs(start) // count)
    a, b = (np.concatenate([start + day * count + np.arange(count), tail]) for day in (0, 1))
    [feature] = tfarrow.compare(pa.table({"t": a}), pa.table({"t": b}))["features"]
    assert feature["jensen_shannon"] == pytest.approx(0.8, abs=0.06)
    assert tfarrow.compare(pa.table({"t": a}), pa.table({"t": a[::-1]}), max_drift=0).ok
    assert tfarrow.compare(pa.table({"t": a[::2]}), pa.table({"t": a}), max_drift=0.01).ok or count == 40


@pytest.mark.parametrize(("value", "absent"), [(30, None), ([30] * 500, None), ([30, 30], [])])
def test_absence_counts_as_a_value(value, absent):
    a, b = (pa.table({"v": [value] * share + [absent] * (10 - share)}) for share in (9, 3))
    [feature] = tfarrow.compare(a, b)["features"]
    assert [feature["l_infinity"], feature["jensen_shannon"]] == measures([9, 1], [3, 7])


def test_one_table_alone_gives_its_duplicates(command, tmp_path):
    write_examples(tmp_path / "t", [[entry("n", ints([n])), entry("m", ints([n % 2]))] for n in (1, 2, 1, 3)])
    report = json.loads(command("compare", tmp_path / "t", "--json").stdout)
    assert report == tfarrow.compare(tmp_path / "t")
    assert [[place["record"] for place in pair] for pair in report["a"]["duplicate_examples"]] == [[0, 2]]
    assert b"2 duplicates" in command("compare", "t", "--key", "m").stdout
    command("compare", "t", "--max-drift", 0.1, status=2)


def test_a_schema_gives_each_feature_its_threshold(tmp_path):
    a = pa.table({"k": list("aaab"), "j": list("aaab")})
    b = pa.table({"k": [*"abbc", None], "j": [*"abbc", None]})

    def exceeded(schema, **options):
        (tmp_path / "s").write_text(schema)
        report = tfarrow.compare(a, b, schema=tmp_path / "s", **options)
        assert report.ok == (not report["exceeded"])
        return [(own["feature"], own["measure"], round(own["value"], 2)) for own in report["exceeded"]]

    def ours(threshold):
        return json.dumps(
            {"version": 2, "columns": [{"name": "k", "type": "string", "rules": {"max_drift": threshold}}]}
        )

    assert exceeded(ours(0.5)) == [("k", "l_infinity", 0.55)]
    assert exceeded(ours(0.6), max_drift=0.5) == [("j", "l_infinity", 0.55)]
    # TFX's measures leave absence out. TensorFlow Data Validation gives these.
    tfx = 'feature { name: "k" type: BYTES %s }'
    assert exceeded(tfx % "drift_comparator { infinity_norm { threshold: 0.5 } }") == []
    assert exceeded(tfx % "drift_comparator { infinity_norm { threshold: 0.4 } }") == [("k", "l_infinity", 0.5)]
    skew = "skew_comparator { jensen_shannon_divergence { threshold: 0.2 } }"
    assert exceeded(tfx % skew) == [("k", "jensen_shannon", 0.25)]
    rows = "dataset_constraints { num_examples_drift_comparator { max_fraction_threshold: 1.2 } }"
    assert exceeded(tfx % "" + rows) == [(None, "rows", 1.25)]


def test_a_decimal_equals_the_same_number_of_any_type():
    decimals = pa.table({"x": [Decimal("3.50"), Decimal("30.00"), Decimal("0.10"), Decimal("7.25")]})
    others = [([Decimal("3.500"), Decimal("7.251")], 1), ([30, 3], 1), ([0.1, 3.5, 7.0], 2)]
    for values, shared in others:
        assert tfarrow.compare(decimals, pa.table({"x": values}))["shared_rows"] == shared


def test_a_partitioned_export_has_the_rows_and_keeps_the_rules_of_its_input(command, tmp_path):
    tfarrow.write(pa.table({"id": range(4), "code": list("0123")}), tmp_path / "r.tfrecord")
    (tmp_path / "s.json").write_bytes(command("schema", "r.tfrecord", "--json", "--rules").stdout)
    command("convert", "r.tfrecord", "-o", "parts/", "--partition-by", "code")
    command("check", "parts/", "--schema", "s.json")
    assert tfarrow.compare(tmp_path / "r.tfrecord", tmp_path / "parts")["shared_rows"] == 4
