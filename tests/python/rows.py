"""Rows with a value of every kind, and their records, encoded without tfarrow."""

import math

import numpy as np
from workloads import blobs, entry, example, field, floats, frame, ints

ROWS = [
    {
        "blob": None if n % 7 == 0 else b"\xff" + n.to_bytes(2, "little"),
        "id": [2**63 - 1, -(2**63), None, n][min(n, 3)],
        "price": [0.5, None, float(n)][n % 3],
        "score": [-math.inf, -0.0, None, n / 4][n % 4],
        "steps": [None, [], [[n, 1], [], None]][n % 3],
        "text": [f'größe "{n}",\n', "", None][n % 3],
        "tokens": None if n % 11 == 0 else [n * 300 + k for k in range(n % 60)],
    }
    for n in range(20_000)
]


def plain(value):
    """What `rows()` gives, with lists for its arrays."""
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if isinstance(value, np.ndarray):
        return value.tolist()
    return [plain(item) for item in value] if isinstance(value, list) else value


def encode(row):
    features = {
        "blob": blobs,
        "id": lambda value: ints([value]),
        "price": lambda value: ints([int(value)]) if value.is_integer() else floats([value]),
        "score": lambda value: floats([value]),
        "text": lambda value: blobs(value.encode()),
        "tokens": ints,
    }
    record = example([entry(name, make(row[name])) for name, make in features.items() if row[name] is not None])
    if row["steps"] is not None:
        steps = b"".join(field(1, b"" if step is None else ints(step)) for step in row["steps"])
        record += field(2, entry("steps", steps))
    return frame(record)


def write_examples(path, records):
    path.write_bytes(b"".join(frame(example(entries)) for entries in records))
