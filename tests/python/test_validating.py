"""`check` with rules, against faults that are planted at known records."""

import json
import random
import struct

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from google.protobuf import text_format
from rows import ROWS, encode, write_examples
from tensorflow_metadata.proto.v0 import schema_pb2
from workloads import blobs, entry, field, floats, frame, ints

TFX_SCHEMA = """
feature { name: "id" type: INT presence { min_fraction: 1.0 min_count: 1 } shape { dim { size: 1 } } }
feature { name: "pay" type: BYTES domain: "payment" presence { min_fraction: 1.0 } shape { dim { size: 1 } } }
feature { name: "seats" type: INT int_domain { min: 1 max: 6 } value_count { min: 1 max: 1 } }
feature { name: "fare" type: FLOAT float_domain { min: 0.1 max: 500 disallow_nan: true } value_count { max: 1 } }
feature { name: "stops" type: INT value_count { min: 1 max: 3 } }
feature { name: "old" type: INT deprecated: true presence { min_fraction: 1.0 } }
feature { name: "planned" type: INT lifecycle_stage: PLANNED presence { min_fraction: 1.0 } }
string_domain { name: "payment" value: "cash" value: "card" }
"""
FAULTS = {
    ("pay", "values"): blobs(b"mobile"),
    ("pay", "presence"): None,
    ("seats", "range"): ints([7]),
    ("seats", "type"): blobs(b"two"),
    ("fare", "range"): floats([0.09]),
    ("fare", "finite"): floats([float("nan")]),
    ("stops", "length"): ints([0, 1, 2, 0]),
}
SHARDS, RECORDS = 3, 3000


def good(n):
    return {
        "id": ints([n]),
        "pay": blobs([b"cash", b"card"][n % 2]),
        "seats": ints([1 + n % 6]),
        "fare": floats([[0.1, 500, 7.5][n % 3]]),
        "stops": ints(range(1 + n % 3)),
    }


def write_day(folder, faults=None):
    folder.mkdir()
    records = [good(n) for n in range(SHARDS * RECORDS)]
    for (feature, rule), numbers in (faults or {}).items():
        for n in numbers:
            records[n][feature] = FAULTS[feature, rule]
    for shard in range(SHARDS):
        own = records[shard * RECORDS : (shard + 1) * RECORDS]
        write_examples(folder / f"part-{shard}", [[entry(*p) for p in record.items() if p[1]] for record in own])


@pytest.fixture
def planted(tmp_path):
    """The numbers of the records that break each rule."""
    chance = random.Random(0)
    numbers = iter(chance.sample(range(SHARDS * RECORDS), 500))
    faults = {fault: sorted(next(numbers) for _ in range(chance.randint(1, 40))) for fault in FAULTS}
    write_day(tmp_path / "bad", faults)
    write_day(tmp_path / "good")
    (tmp_path / "schema.pbtxt").write_text(TFX_SCHEMA)
    (tmp_path / "schema.pb").write_bytes(text_format.Parse(TFX_SCHEMA, schema_pb2.Schema()).SerializeToString())
    return faults


def passing(planted):
    broken = {n for numbers in planted.values() for n in numbers}
    return [n for n in range(SHARDS * RECORDS) if n not in broken]


@pytest.mark.parametrize("schema", ["schema.pbtxt", "schema.pb"])
@pytest.mark.parametrize("threads", [1, 4])
def test_check_counts_each_rule_and_names_the_first_records(command, planted, schema, threads):
    command("check", "good", "--schema", schema)
    report = json.loads(command("check", "bad", "--schema", schema, "--json", "--threads", threads, status=1).stdout)
    counts = {(rule["feature"], rule["rule"]): rule["records"] for rule in report["broken_rules"]}
    assert counts == {fault: len(numbers) for fault, numbers in planted.items()}
    assert report["mismatched_records"] == SHARDS * RECORDS - len(passing(planted))
    for fault, numbers in planted.items():
        own = [found for found in report["findings"] if (found["feature"], found["rule"]) == fault]
        assert [int(found["file"][-1]) * RECORDS + found["record"] for found in own] == numbers[:10]


@pytest.mark.filterwarnings("ignore::tfarrow.Note")
def test_salvage_and_skipping_keep_the_same_records_everywhere(command, planted, tmp_path):
    schema, expected = tmp_path / "schema.pbtxt", passing(planted)
    assert not tfarrow.check(tmp_path / "bad", schema=schema, salvage=tmp_path / "saved").ok
    assert tfarrow.check(tmp_path / "saved", schema=schema).ok
    assert tfarrow.read(tmp_path / "saved")["id"].to_pylist() == expected

    skip = ["--schema", schema, "--on-mismatch", "skip"]
    said = command("convert", "bad", "-o", "out.parquet", "--columns", "id", *skip).stderr.decode()
    assert f"skipped {SHARDS * RECORDS - len(expected)} records" in said
    assert pq.read_table(tmp_path / "out.parquet")["id"].to_pylist() == expected
    command("convert", "bad", "-o", "copy.tfrecord", *skip)
    assert tfarrow.read(tmp_path / "copy.tfrecord")["id"].to_pylist() == expected
    counted = command("sql", "SELECT count(*) AS n FROM 'bad'", "--format", "jsonl", *skip)
    assert json.loads(counted.stdout) == {"n": len(expected)}
    assert json.loads(command("inspect", "bad", "--json", *skip).stdout)["records"] == len(expected)
    assert json.loads(command("compare", "bad", "good", "--json", *skip).stdout)["shared_rows"] == len(expected)

    data = tfarrow.open(tmp_path / "bad", schema=schema, on_mismatch="skip", columns="id")
    assert data.count() == len(expected) and data.to_arrow()["id"].to_pylist() == expected
    assert [n for batch in tfarrow.loader(data, batch_size=500) for n in batch["id"]] == expected
    parts = [data.shard(index, 4).to_arrow()["id"].to_pylist() for index in range(4)]
    assert sorted(sum(parts, [])) == expected
    assert data.rows().take([0, 4000, -1])["id"].to_pylist() == [expected[n] for n in (0, 4000, -1)]


def test_proposed_rules_pass_the_good_day_and_catch_the_bad_one(command, planted, tmp_path):
    proposed = tfarrow.schema(tmp_path / "good", rules=True)
    assert proposed == json.loads(command("schema", "good", "--json", "--rules").stdout)
    rules = {column["name"]: column["rules"] for column in proposed["columns"]}
    assert rules["pay"] == {"presence": 1, "values": ["card", "cash"]}
    assert rules["seats"] == {"presence": 1, "min": 1, "max": 6}
    assert "max" not in rules["id"] and rules["stops"]["min_length"] == 1
    (tmp_path / "rules.json").write_text(json.dumps(proposed))
    assert tfarrow.check(tmp_path / "good", schema=tmp_path / "rules.json").ok
    report = tfarrow.check(tmp_path / "bad", schema=tmp_path / "rules.json")
    caught = {(rule["feature"], rule["rule"]) for rule in report["broken_rules"]}
    assert caught == FAULTS.keys() - {("fare", "range"), ("stops", "length")}

    plain = tfarrow.schema(tmp_path / "good")
    assert plain["version"] == 1 and not any("rules" in column for column in plain["columns"])


def test_a_schema_file_that_pins_null_gets_a_warning(command, tmp_path):
    write_examples(tmp_path / "t", [[entry("id", ints([1])), entry("blank", b"")]])
    with pytest.warns(match='"blank" has had no value'):
        assert [column["type"] for column in tfarrow.schema(tmp_path / "t")["columns"]] == ["null", "int64"]
    assert b'"blank" has had no value' in command("schema", "t", "--json").stderr
    assert command("schema", "t").stderr == b""


def test_a_share_is_judged_over_all_records(tmp_path):
    records = [[entry("id", ints([n])), *[entry("tag", blobs([b"a", b"z"][n < 10]))] * (n < 50)] for n in range(100)]
    write_examples(tmp_path / "t", records)

    def broken(presence, mass):
        (tmp_path / "s.pbtxt").write_text(
            f'feature {{ name: "tag" type: BYTES string_domain {{ value: "a" }} presence {{ min_fraction: {presence} }}'
            f" distribution_constraints {{ min_domain_mass: {mass} }} }}"
        )
        report = tfarrow.check(tmp_path / "t", schema=tmp_path / "s.pbtxt")
        assert report["new_features"] == ["id"]
        return [found["rule"] for found in report["findings"]]

    assert (broken(0.5, 0.8), broken(0.51, 0.8), broken(0.5, 0.81)) == ([], ["presence"], ["values"])


def broken_rules(tmp_path, schema, values, **options):
    """What records with these values of `v` break. The schema's text and its binary form have to agree."""
    write_examples(tmp_path / "t", [[entry("id", ints([0])), *[entry("v", own or b"")] * bool(own)] for own in values])
    found = []
    for content in [schema.encode(), text_format.Parse(schema, schema_pb2.Schema()).SerializeToString()]:
        (tmp_path / "s").write_bytes(content)
        report = tfarrow.check(tmp_path / "t", schema=tmp_path / "s", **options)
        found.append([(own["rule"], own["record"]) for own in report["findings"]])
    assert found[0] == found[1]
    return found[0]


@pytest.mark.parametrize(
    ("feature", "values", "expected"),
    [
        ("INT bool_domain {}", [ints([0, 1]), ints([2]), ints([-1])], [("values", 1), ("values", 2)]),
        ("FLOAT bool_domain {}", [floats([0, 1]), floats([0.5])], [("values", 1)]),
        ('BYTES bool_domain { true_value: "y" false_value: "n" }', [blobs(b"y"), blobs(b"Y")], [("values", 1)]),
        ("BYTES int_domain {}", [blobs(b"-4"), blobs(b"1.5")], [("range", 1)]),
        ("BYTES float_domain {}", [blobs(b"1.5"), blobs(b"x")], [("range", 1)]),
        ("BYTES string_domain {}", [blobs(b"x")], [("values", 0)]),
        ("BYTES image_domain { max_image_byte_size: 2 }", [blobs(b"BM"), blobs(b"BM.")], [("image", 1)]),
        (
            "BYTES image_domain { minimum_supported_image_fraction: 0.6 }",
            [blobs(b"BM"), blobs(b"x")],
            [("image", None)],
        ),
        ("BYTES url_domain {}", [blobs(b"x")], []),
        ("INT unique_constraints { min: 2 max: 2 }", [ints([1, 2]), ints([2])], []),
        ("INT unique_constraints { min: 2 max: 2 }", [ints([1, 2]), ints([3])], [("unique", None)]),
        ("INT unique_constraints { min: 2 }", [ints([1]), None, ints([1])], [("unique", None)]),
        ("INT value_count { min: 1 max: 1 }", [ints([1]), None, ints([])], [("length", 2)]),
        ("INT value_count { max: 1 } presence { min_fraction: 1 }", [ints([]), None], [("presence", 1)]),
        ("INT shape { dim { size: 1 } }", [ints([1]), ints([])], [("length", 1)]),
        ("INT shape { dim { size: 1 } }", [ints([1]), None], [("presence", None)]),
        ("INT shape { dim { size: 1 } }", [None], []),
        ("FLOAT shape { dim { size: 2 } }", [floats([1, 2]), ints([1, 2])], [("type", 1)]),
        ("BYTES shape { dim { size: 2 } }", [field(1, field(1, b"a") * 2), ints([1, 2])], [("type", 1)]),
    ],
)
def test_each_part_of_a_tfx_feature_is_applied(tmp_path, feature, values, expected):
    assert broken_rules(tmp_path, f'feature {{ name: "v" type: {feature} }}', values) == expected


def test_a_tfx_schema_bounds_the_number_of_records(tmp_path):
    schema = 'feature { name: "v" type: INT } dataset_constraints { min_examples_count: 2 max_examples_count: 3 }'
    found = [broken_rules(tmp_path, schema, [ints([1])] * count) for count in (1, 2, 3, 4)]
    assert found == [[("records", None)], [], [], [("records", None)]]


def test_an_environment_says_which_features_there_are(tmp_path):
    schema = """default_environment: "TRAINING" default_environment: "SERVING"
        feature { name: "v" type: INT presence { min_fraction: 1 } not_in_environment: "SERVING" }"""
    values = [ints([1]), None]
    assert broken_rules(tmp_path, schema, values) == [("presence", 1)]
    assert broken_rules(tmp_path, schema, values, environment="TRAINING") == [("presence", 1)]
    assert broken_rules(tmp_path, schema, values, environment="SERVING") == [("environment", 0)]
    with pytest.raises(tfarrow.Error, match="only SERVING, TRAINING"):
        broken_rules(tmp_path, schema, values, environment="serving")


@pytest.mark.parametrize(
    ("rest", "named"),
    [
        ('} sparse_feature { name: "s" }', "sparse_feature"),
        ("natural_language_domain { coverage { min_coverage: 1 } } }", "coverage"),
        ("presence { min_fracton: 1 } }", "min_fracton"),
        ('domain: "gone" }', "gone"),
        ("float_domain { max: 1 } }", "float_domain"),
    ],
)
def test_a_part_that_cannot_be_applied_is_named_and_stops_no_plain_read(command, tmp_path, rest, named):
    write_examples(tmp_path / "t", [[entry("v", ints([1]))]])
    (tmp_path / "s").write_text('feature { name: "v" type: INT ' + rest)
    command("head", "t", "--schema", "s")
    for arguments in [["check"], ["head", "--on-mismatch", "skip"]]:
        done = command(*arguments, "t", "--schema", "s", status=None)
        assert done.returncode in (1, 2) and named in done.stderr.decode()


@pytest.mark.parametrize("form", ["parquet", "arrow", "csv", "jsonl"])
def test_an_export_breaks_the_rules_that_its_records_break(command, tmp_path, form):
    faults = {fault: [7 + nth, RECORDS + nth] for nth, fault in enumerate(FAULTS) if fault[1] != "type"}
    write_day(tmp_path / "bad", faults)
    (tmp_path / "s").write_text(TFX_SCHEMA)
    command("convert", "bad", "-o", "out/", "--format", form)
    report = json.loads(command("check", "out", "--schema", "s", "--json", status=1).stdout)
    found = {}
    for own in report["findings"]:
        shard = int(own["file"].removesuffix(f".{form}")[-1])
        found.setdefault((own["feature"], own["rule"]), []).append(shard * RECORDS + own["record"])
    assert found == faults
    assert b"only records" in command("head", "out", "--schema", "s", "--on-mismatch", "skip", status=2).stderr

    (tmp_path / "rows").write_bytes(b"".join(map(encode, ROWS[:300])))
    rules = json.loads(command("schema", "rows", "--json", "--rules").stdout)
    # Half of its values are empty, which CSV reads as missing.
    rules["columns"] = [column for column in rules["columns"] if (column["name"], form) != ("text", "csv")]
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    command("convert", "rows", "-o", f"rows.{form}")
    command("check", f"rows.{form}", "--schema", "rules.json")


def test_rules_are_proposed_for_a_frame_and_applied_to_another(tmp_path):
    good = pa.table({"n": [0, 1] * 20, "at": [{"x": 0.5, "tags": ["a"]}] * 40})
    (tmp_path / "s").write_text(json.dumps(tfarrow.schema(good, rules=True)))

    def broken(table):
        return [
            (own["feature"], own["rule"], own["record"])
            for own in tfarrow.check(table, schema=tmp_path / "s")["findings"]
        ]

    assert broken(good) == []
    bad = pd.DataFrame({"n": [0, 2], "at": [{"x": -1.0, "tags": ["a"]}, {"x": 0.5, "tags": ["b"]}]})
    assert broken(bad) == [("at.x", "range", 0), ("at.tags", "values", 1), ("n", "range", 1)]
    assert broken(good.slice(0, 1).set_column(0, "n", [["0"]])) == [("n", "type", 0)]
    assert broken(good.slice(0, 1).drop_columns("n")) == [("n", "presence", 0)]


def test_each_damaged_file_of_a_table_is_a_finding(command, tmp_path):
    (tmp_path / "d").mkdir()
    for name in "abc":
        pq.write_table(pa.table({"n": range(100)}), tmp_path / f"d/{name}.parquet")
    assert tfarrow.check(tmp_path / "d")["records"] == 300
    for name in "ac":
        path = tmp_path / f"d/{name}.parquet"
        path.write_bytes(path.read_bytes()[:-20])
    report = json.loads(command("check", "d", "--json", status=1).stdout)
    assert [own["file"] for own in report["findings"]] == ["d/a.parquet", "d/c.parquet"]


def test_proposals_have_a_floor_for_presence_and_take_only_classes_for_classes():
    rows = range(5000)
    columns = {
        "adult": [18 + n % 62 for n in rows],
        "age": [n % 90 for n in rows],
        "children": [(n % 50 == 0) + (n % 5 == 0) + (n % 2 == 0) for n in rows],
        "digit": [n % 10 for n in rows],
        "often": [0.5 if n % 10 else None for n in rows],
    }
    rules = {own["name"]: own["rules"] for own in tfarrow.schema(pa.table(columns), rules=True)["columns"]}
    assert {name: own.get("max") for name, own in rules.items() if name != "often"} == {
        "adult": None,
        "age": None,
        "children": None,
        "digit": 9,
    }
    assert 0.5 < rules["often"]["presence"] < 0.8


def test_event_logs_are_held_to_rules_as_their_rows(command, tmp_path):
    def write_log(name, loss):
        summary = field(5, field(1, field(1, b"loss") + b"\x15" + struct.pack("<f", loss)))
        events = [b"\x09" + struct.pack("<d", 1.7e9) + rest for rest in (field(3, b"brain.Event:2"), summary)]
        (tmp_path / name).mkdir()
        (tmp_path / name / "events.out.tfevents.1700000000.host").write_bytes(b"".join(map(frame, events)))

    write_log("good", 0.5)
    write_log("bad", float("nan"))
    (tmp_path / "s").write_bytes(command("schema", "good", "--json", "--rules").stdout)
    command("check", "good", "--schema", "s")
    assert b"value: 1 record with NaN or infinity" in command("check", "bad", "--schema", "s", status=1).stdout


def test_check_refuses_a_type_for_a_column_that_paths_give(command, tmp_path):
    (tmp_path / "in/day=1").mkdir(parents=True)
    for name in ("train", "test"):
        tfarrow.write(pa.table({"n": [1]}), tmp_path / f"in/day=1/{name}.tfrecord")
    for folder, column in [("in", "day"), ("in/day=1", "day"), ("in", "split")]:
        assert b"that column takes none" in command("check", folder, "--type", f"{column}=int8", status=1).stderr
    assert b"vanished features: gone" in command("check", "in", "--type", "gone=int8").stdout
