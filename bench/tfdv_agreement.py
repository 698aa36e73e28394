#!/usr/bin/env python3
"""Count the features on which `check` and `compare` give the verdict of TensorFlow Data Validation.

    tfdv_agreement.py BINARY [--seeds N]

Each seed makes two days of records and a schema. The peer infers that from the first day, and random constraints are
added to it. The second day has random faults for `check`, and random shifts for `compare`. Each disagreement is
printed, and makes the status 1. It stays clear of the differences that docs/reference/validating.md lists, and runs
in the environment of tfdv_peer.py.
"""

import argparse
import collections
import copy
import json
import math
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
import tensorflow_data_validation as tfdv
from tensorflow_data_validation.statistics.stats_impl import generate_statistics_in_memory
from tensorflow_metadata.proto.v0 import anomalies_pb2
from tfx_bsl.coders.example_coder import ExamplesToRecordBatchDecoder

# A feature's values in each record, or None where a record lacks it.
Column = list[list[Any] | None]
Day = dict[str, Column]

DATA_SET = "(the data set)"
# A feature is named for its sort of values, and then for whether it is a list and whether it is optional.
SORTS: dict[str, list[Any]] = {
    "flag": [0, 1],
    "bit": [0.0, 1.0],
    "answer": [b"true", b"false"],
    "class": list(range(6)),
    "amount": [n / 8 for n in range(80)],
    "word": [b"ash", b"elm", b"fir", b"oak", b"yew"],
    "digits": [b"1", b"22", b"333"],
}
STRAYS: dict[type, list[Any]] = {
    int: [-1, 2, 7, 2**60],
    float: [-0.5, 1.5, 11.0, math.nan, math.inf],
    bytes: [b"new", b"4", b"1.5", b""],
}


def sort_of(name: str) -> str:
    return name.split("_")[0]


def kind_of(name: str) -> type:
    return type(SORTS[sort_of(name)][0])


def make_column(name: str, rows: int, generator: random.Random) -> Column:
    def cell() -> list[Any] | None:
        if "optional" in name and generator.random() < 0.3:
            return None
        length = generator.randint(1, 3) if "list" in name else 2 if "pair" in name else 1
        return generator.choices(SORTS[sort_of(name)], k=length)

    return [cell() for _ in range(rows)]


def with_fault(name: str, column: Column, generator: random.Random) -> Column:
    fault = generator.choice(["stray", "stray", "missing", "empty", "longer", "gone", "kind"] + ["none"] * 5)
    if fault == "gone":
        return [None] * len(column)
    if fault == "kind":
        other = generator.choice([values[1] for kind, values in STRAYS.items() if kind is not kind_of(name)])
        return [cell and [other] * len(cell) for cell in column]
    stray = generator.choice(STRAYS[kind_of(name)])
    column = list(column)
    for row in generator.sample(range(len(column)), generator.choice([1, len(column) // 4])):
        cell = column[row] or [SORTS[sort_of(name)][0]]
        changes = {"stray": [stray, *cell[1:]], "missing": None, "empty": [], "longer": cell + cell[:1]}
        column[row] = changes.get(fault, column[row])
    return column


def with_shift(name: str, column: Column, generator: random.Random) -> Column:
    """Categories move by any amount. Other numbers move far or not at all, since the peer's bins are not ours."""
    if sort_of(name) == "amount":
        shift = generator.choice([0, 100])
        return [cell and [value + shift for value in cell] for cell in column]
    share = generator.choice([0, generator.random()])
    common = generator.choice(SORTS[sort_of(name)])
    return [cell and [common if generator.random() < share else value for value in cell] for cell in column]


def add_constraints(feature: Any, generator: random.Random) -> None:
    def maybe() -> bool:
        return generator.random() < 0.4

    sort = sort_of(feature.name)
    if sort == "bit" and maybe():
        feature.bool_domain.SetInParent()
    if sort == "class":
        feature.int_domain.is_categorical = True
    if sort in ("class", "digits") and maybe():
        feature.int_domain.min = generator.choice([0, 1])
        feature.int_domain.max = generator.choice([5, 400])
    elif sort in ("amount", "digits") and maybe():
        feature.float_domain.min = 0
        feature.float_domain.max = generator.choice([9.875, 400])
        feature.float_domain.disallow_nan = maybe()
        feature.float_domain.disallow_inf = maybe()
    if sort == "word" and maybe():
        feature.distribution_constraints.min_domain_mass = generator.choice([0.7, 0.95, 1])
    if sort in ("word", "class") and maybe():
        feature.unique_constraints.min = generator.randint(4, 6)
        feature.unique_constraints.max = 6
    if maybe():
        feature.presence.min_fraction = generator.choice([0, 0.6, 0.9])
        feature.presence.min_count = generator.choice([0, 1, 150])
    if generator.random() < 0.15:
        feature.not_in_environment.append("SERVING")


def add_comparators(feature: Any, generator: random.Random) -> None:
    comparator = generator.choice([feature.drift_comparator, feature.skew_comparator])
    if sort_of(feature.name) == "amount":
        comparator.jensen_shannon_divergence.threshold = 0.4
    elif kind_of(feature.name) is bytes or sort_of(feature.name) == "class":
        measures = [comparator.infinity_norm, comparator.jensen_shannon_divergence]
        generator.choice([*measures, comparator.normalized_abs_difference]).threshold = generator.uniform(0.01, 0.3)


def write_day(day: Day, path: Path, schema: Any = None) -> Any:
    """Returns the peer's statistics of it."""
    lists = {int: "int64_list", float: "float_list", bytes: "bytes_list"}
    kinds = {name: next((type(cell[0]) for cell in column if cell), kind_of(name)) for name, column in day.items()}
    records = []
    for cells in zip(*day.values(), strict=True):
        example = tf.train.Example()
        for name, cell in zip(day, cells, strict=True):
            if cell is not None:
                values = getattr(example.features.feature[name], lists[kinds[name]])
                values.SetInParent()
                values.value.extend(cell)
        records.append(example.SerializeToString())
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)
    batch = ExamplesToRecordBatchDecoder().DecodeBatch(records)
    # Given a `bool_domain` for its statistics, the peer counts the integers as text and then checks none of them.
    schema = copy.deepcopy(schema)
    for feature in schema.feature if schema else []:
        feature.ClearField("bool_domain")
    return generate_statistics_in_memory(batch, tfdv.StatsOptions(schema=schema))


def anomalous(anomalies: Any, of_comparators: bool) -> set[str]:
    def counts(info: Any) -> bool:
        types = [anomalies_pb2.AnomalyInfo.Type.Name(reason.type) for reason in info.reason]
        return any(name.startswith("COMPARATOR") == of_comparators for name in types)

    infos = {**anomalies.anomaly_info, DATA_SET: anomalies.dataset_anomaly_info}
    return {name for name, info in infos.items() if counts(info)}


def report_of(binary: Path, *arguments: object) -> Any:
    done = subprocess.run([binary, *map(str, arguments), "--json"], capture_output=True, check=False)
    return json.loads(done.stdout) if done.stdout else sys.exit(done.stderr.decode())


def verdicts(binary: Path, seed: int, scratch: Path) -> dict[str, dict[str, tuple[bool, bool]]]:
    """For each command and feature, whether we and the peer take it for anomalous."""
    generator = random.Random(seed)
    forms = ["one", "one", "optional", "list", "optional_list", "pair"]
    names = [f"{sort}_{generator.choice(forms)}" for sort in SORTS]
    first = {name: make_column(name, 200, generator) for name in names}
    rows = generator.randint(160, 240)
    second = {name: make_column(name, rows, generator) for name in names}

    schema = tfdv.infer_schema(write_day(first, scratch / "first"))
    schema.default_environment.extend(["TRAINING", "SERVING"])
    schema.dataset_constraints.min_examples_count = generator.randint(100, 200)
    schema.dataset_constraints.max_examples_count = generator.randint(200, 300)
    schema.dataset_constraints.num_examples_drift_comparator.min_fraction_threshold = generator.uniform(0.6, 1)
    schema.dataset_constraints.num_examples_drift_comparator.max_fraction_threshold = generator.uniform(1, 1.4)
    for feature in schema.feature:
        add_constraints(feature, generator)
        add_comparators(feature, generator)
    path = scratch / "schema"
    path.write_bytes(schema.SerializeToString() if seed % 2 else str(schema).encode())
    environment = generator.choice([None, "TRAINING", "SERVING"])

    faulty = {name: with_fault(name, column, generator) for name, column in second.items()}
    anomalies = tfdv.validate_statistics(write_day(faulty, scratch / "faulty", schema), schema, environment)
    chosen = ["--environment", environment] if environment else []
    broken = report_of(binary, "check", scratch / "faulty", "--schema", path, *chosen)["broken_rules"]
    found = {"check": (broken, anomalous(anomalies, of_comparators=False))}

    before = write_day(first, scratch / "first", schema)
    shifted = {name: with_shift(name, column, generator) for name, column in second.items()}
    after = write_day(shifted, scratch / "shifted", schema)
    anomalies = tfdv.validate_statistics(after, schema, previous_statistics=before, serving_statistics=before)
    exceeded = report_of(binary, "compare", scratch / "first", scratch / "shifted", "--schema", path)["exceeded"]
    found["compare"] = (exceeded, anomalous(anomalies, of_comparators=True))

    compared = [own.name for own in schema.feature if own.drift_comparator.ByteSize() + own.skew_comparator.ByteSize()]
    result = {}
    for command, (listed, theirs) in found.items():
        ours = {entry["feature"] or DATA_SET for entry in listed}
        judged = {*(names if command == "check" else compared), DATA_SET} | ours | theirs
        result[command] = {name: (name in ours, name in theirs) for name in sorted(judged)}
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--seeds", type=int, default=200)
    args = parser.parse_args()
    tallies: dict[str, collections.Counter[tuple[bool, bool]]] = collections.defaultdict(collections.Counter)
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(args.seeds):
            for command, features in verdicts(args.binary, seed, Path(scratch)).items():
                tallies[command].update(features.values())
                for name, (ours, theirs) in features.items():
                    if ours != theirs:
                        print(f"seed {seed}, {command}: only {'tfarrow' if ours else 'TFDV'} reports {name}")
    disagreements = 0
    for command, tally in tallies.items():
        agreed = tally[True, True] + tally[False, False]
        print(f"{command}: {agreed} of {tally.total()} verdicts agree, {tally[True, True]} of them anomalies")
        disagreements += tally.total() - agreed
    return int(disagreements > 0)


if __name__ == "__main__":
    sys.exit(main())
