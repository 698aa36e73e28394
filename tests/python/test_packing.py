"""Documents packed into rows, held to the documents as they were written. All seeds are fixed."""

import itertools
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow

FIXTURES = Path(__file__).parents[1] / "fixtures/loader"
STORES = {"plain": {}, "gzip": {"compression": "gzip"}, "parquet": {"format": "parquet"}}


def documents_of(lengths):
    """Each token tells its document and its place in it, and none is 0."""
    return [[1 + 1000 * number + place for place in range(length)] for number, length in enumerate(lengths)]


def store(folder, how, shards=2, **columns):
    table = pa.table(columns)
    bounds = np.linspace(0, table.num_rows, shards + 1).astype(int)
    for nth, (start, end) in enumerate(itertools.pairwise(bounds)):
        suffix = ".parquet" if how == "parquet" else ".tfrecord"
        folder.mkdir(exist_ok=True)
        tfarrow.write(table.slice(start, end - start), folder / f"part-{nth}{suffix}", **STORES[how])
    return tfarrow.open(folder)


def rows_of(batches, name="tokens"):
    """For each packed row its documents, as its segments tell them. This checks the positions and the padding."""
    rows = []
    for batch in batches:
        arrays = batch[name], batch[f"{name}_segment"], batch[f"{name}_position"]
        for values, segments, positions in zip(*arrays, strict=True):
            row = [values[segments == segment].tolist() for segment in range(1, segments.max() + 1)]
            real = sum(map(len, row))
            assert segments[:real].tolist() == [n for n, document in enumerate(row, 1) for _ in document]
            assert positions[:real].tolist() == [place for document in row for place in range(len(document))]
            assert not segments[real:].any() and not positions[real:].any() and not values[real:].any()
            rows.append(row)
    return rows


def flat(rows):
    return sorted(itertools.chain.from_iterable(rows))


@pytest.mark.parametrize("how", STORES)
def test_each_document_comes_once_in_equal_steps_and_any_step_can_be_resumed(tmp_path, how):
    for seed in range(8):
        chance = random.Random(seed)
        length, ranks = chance.choice([8, 30]), chance.randrange(1, 5)
        documents = documents_of(chance.randrange(1, length + 1) for _ in range(chance.randrange(60, 400)))
        data = store(tmp_path / str(seed), how, shards=chance.randrange(1, 5), tokens=documents)
        options = dict(batch_size=chance.choice([2, 5]), shuffle=seed % 4 > 0, seed=seed, buffer_size=20_000)
        options |= dict(pack={"tokens": length}, world_size=ranks)
        made = [tfarrow.loader(data, rank=rank, **options) for rank in range(ranks)]
        for _ in range(2):
            batches = [list(loader) for loader in made]
            assert {len(own) for own in batches} == {len(made[0])}
            assert {batch["tokens"].shape[1] for own in batches for batch in own} == {length}
            assert flat(row for own in batches for row in rows_of(own)) == documents
        for done in {1, chance.randrange(len(made[0])), len(made[0]) - 1}:
            made[0].set_epoch(1)
            list(itertools.islice(made[0], done))
            state = json.dumps(made[0].state_dict())
            assert len(state) < 300
            for rank in range(ranks):
                fresh = tfarrow.loader(data, rank=rank, **options)
                fresh.load_state_dict(json.loads(state))
                assert rows_of(fresh) == rows_of(batches[rank][done:])


def test_a_packed_run_goes_on_with_other_ranks(tmp_path):
    documents = documents_of(1 + n % 13 for n in range(500))
    data = store(tmp_path, "plain", tokens=documents)
    options = dict(batch_size=4, shuffle=True, pack={"tokens": 16})
    first = tfarrow.loader(data, **options)
    rows = rows_of(itertools.islice(first, 9))
    for rank in range(3):
        later = tfarrow.loader(data, rank=rank, world_size=3, **options)
        later.load_state_dict(first.state_dict())
        rows += rows_of(later)
    assert flat(rows) == documents


@pytest.mark.parametrize("how", ["plain", "gzip"])
def test_rows_are_nearly_full_and_have_other_documents_in_each_epoch(tmp_path, how):
    lengths = np.random.default_rng(1).lognormal(3.5, 0.9, 6000).clip(1, 256).astype(int)
    data = store(tmp_path, how, tokens=documents_of(lengths))
    loader = tfarrow.loader(data, batch_size=64, shuffle=True, pack={"tokens": 256})
    first, second = ({frozenset(document[0] for document in row) for row in rows_of(loader)} for _ in range(2))
    assert len(first) == len(second) and lengths.sum() / (256 * len(first)) > 0.98
    assert len(first & second) < len(first) / 5


def test_without_a_shuffle_rows_begin_in_the_order_of_the_data(tmp_path):
    data = store(tmp_path, "plain", tokens=documents_of([3, 4, 1, 2, 2]))
    rows = rows_of(tfarrow.loader(data, batch_size=2, pack={"tokens": 4}))
    assert [[document[0] // 1000 for document in row] for row in rows] == [[0, 2], [1], [3, 4]]


@pytest.mark.parametrize("how", STORES)
def test_columns_are_packed_side_by_side_and_the_others_have_a_value_for_each_segment(tmp_path, how):
    chance = random.Random(0)
    inputs = documents_of(chance.randrange(2, 20) for _ in range(200))
    targets = documents_of(chance.randrange(2, 9) for _ in range(200))
    names = [f"document {n}" for n in range(200)]
    data = store(tmp_path, how, inputs=inputs, targets=targets, id=range(200), name=names)
    seen = []
    for batch in tfarrow.loader(data, batch_size=8, shuffle=True, pack={"inputs": 32, "targets": 12}, numbers=True):
        assert batch["inputs"].shape[1:] == (32,) and batch["targets"].shape[1:] == (12,)
        sides = zip(rows_of([batch], "inputs"), rows_of([batch], "targets"), strict=True)
        for row, (left, right) in enumerate(sides):
            own = batch["id"][row, : batch["id_length"][row]].tolist()
            assert left == [inputs[n] for n in own] and right == [targets[n] for n in own]
            assert batch["name"][row, : len(own)].tolist() == [names[n] for n in own]
            assert batch["_sample"][row, : len(own)].tolist() == own
            assert batch["inputs_length"][row] == sum(map(len, left))
            seen += own
    assert sorted(seen) == list(range(200))


def test_a_fill_pads_the_tokens_but_not_the_segments(tmp_path):
    data = store(tmp_path, "plain", shards=1, tokens=[[5, 6], [7]])
    [batch] = tfarrow.loader(data, batch_size=1, pack={"tokens": 5}, fill=-100)
    assert batch["tokens"].tolist() == [[5, 6, 7, -100, -100]]
    assert batch["tokens_segment"].tolist() == [[1, 1, 2, 0, 0]]


@pytest.mark.parametrize("how", STORES)
@pytest.mark.parametrize("longest", [11, 900])
def test_a_long_document_is_refused_by_name_or_split_or_cut(tmp_path, how, longest):
    documents = documents_of([3, 8, 2, longest, 5, 16])
    data = store(tmp_path, how, tokens=documents)
    options = dict(batch_size=3, shuffle=True, pack={"tokens": 8})
    with pytest.raises(tfarrow.SchemaError, match=rf"(?s)part-1.*(record|row) 0.*{longest} values.*split_long"):
        tfarrow.loader(data, **options)
    assert flat(rows_of(tfarrow.loader(data, truncate=True, **options))) == [document[:8] for document in documents]
    pieces = [document[start : start + 8] for document in documents for start in range(0, len(document), 8)]
    assert flat(rows_of(tfarrow.loader(data, split_long=True, **options))) == pieces


def test_columns_of_unequal_lengths_are_not_split(tmp_path):
    data = store(tmp_path, "plain", shards=1, a=[[1] * 9, [1, 1]], b=[[2] * 3, [2, 2]])
    with pytest.raises(tfarrow.SchemaError, match='"a" has 9 values .* "b" has 3'):
        tfarrow.loader(data, batch_size=1, pack={"a": 4, "b": 4}, split_long=True)


@pytest.mark.parametrize("how", STORES)
def test_empty_documents_take_no_segment_and_are_counted(tmp_path, how):
    data = store(tmp_path, how, tokens=[[1, 2], [], None, [3, 4, 5]])
    with pytest.warns(tfarrow.DataWarning, match="2 rows with nothing to pack"):
        loader = tfarrow.loader(data, batch_size=2, pack={"tokens": 5})
    assert flat(rows_of(loader)) == [[1, 2], [3, 4, 5]]


def test_files_too_small_to_fill_rows_get_a_note(tmp_path):
    data = store(tmp_path, "parquet", shards=6, tokens=documents_of([3] * 6))
    with pytest.warns(tfarrow.Note, match="6 small files"):
        tfarrow.loader(data, batch_size=2, pack={"tokens": 64})


def test_a_null_in_a_packed_row_names_its_own_record(tmp_path):
    data = store(tmp_path, "plain", shards=1, tokens=documents_of([2] * 6), label=[0, 1, 2, None, 4, 5])
    with pytest.raises(tfarrow.SchemaError, match=r"record 3\b"):
        list(tfarrow.loader(data, batch_size=1, pack={"tokens": 12}))


def test_an_error_names_the_row_in_its_file_whatever_a_filter_has_left_out(tmp_path):
    table = pa.table({"id": range(3000), "tokens": [[1] * (9 if n == 2500 else 2) for n in range(3000)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=1000)
    with pytest.raises(tfarrow.SchemaError, match=r"row 2500\b"):
        tfarrow.loader(tmp_path / "a.parquet", batch_size=1, pack={"tokens": 4}, where="id > 2100 AND id % 5 = 0")


def test_items_that_are_tensors_are_packed_with_their_shape(tmp_path):
    frames = pa.array([[[1, 2], [3, 4]], [[5, 6]]], pa.list_(pa.list_(pa.int16(), 2)))
    [batch] = tfarrow.loader(store(tmp_path, "parquet", shards=1, frames=frames), batch_size=1, pack={"frames": 4})
    assert batch["frames"].tolist() == [[[1, 2], [3, 4], [5, 6], [0, 0]]] and batch["frames"].dtype == np.int16


def test_a_state_is_for_one_packing_and_a_loader_can_be_pickled(tmp_path):
    data = store(tmp_path, "plain", tokens=documents_of([2, 3, 4] * 10))
    loader = tfarrow.loader(data, batch_size=2, shuffle=True, pack={"tokens": 8})
    assert rows_of(pickle.loads(pickle.dumps(loader))) == rows_of(loader)
    for other in ({}, {"pack": {"tokens": 9}}, {"pack": {"tokens": 8}, "split_long": True}):
        with pytest.raises(tfarrow.UsageError, match="not of this loader"):
            tfarrow.loader(data, batch_size=2, shuffle=True, **other).load_state_dict(loader.state_dict())


@pytest.mark.parametrize("stored", json.loads((FIXTURES / "packed-states.json").read_text()))
def test_stored_states_of_packed_rows_and_mixtures_go_on_as_they_did(stored):
    """A release must never write this fixture again."""
    data = [tfarrow.open(FIXTURES / name).set({"tokens": "range(1 + id % 7)"}) for name in stored["data"]]
    options = dict(batch_size=2, shuffle=True, seed=5, rank=1, world_size=2, buffer_size=4000, pack={"tokens": 12})
    loader = tfarrow.loader(data[0] if len(data) == 1 else tfarrow.mix(data, [2, 1]), **options)
    loader.load_state_dict(stored["state"])
    assert [batch["id"].tolist() for batch in itertools.islice(loader, 4)] == stored["next"]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"pack": {"token": 8}}, "tokens"),
        ({"pack": {"id": 8}}, "only lists"),
        ({"pack": {"tokens": 0}}, "1 to"),
        ({"pack": 8}, "for each column"),
        ({"pack": {"tokens": 8}, "pad": {"tokens": 8}}, "no `pad`"),
        ({"pack": {"tokens": 8}, "window": ("tokens", 2)}, "either"),
        ({"pack": {"more": 8}}, "more_segment"),
        ({"split_long": True}, "needs `pack`"),
    ],
)
def test_options_that_make_no_sense_are_refused(tmp_path, options, message):
    data = store(tmp_path, "plain", id=[1, 2], tokens=[[1], [2, 3]], more=[[1], [2, 3]], more_segment=[1, 2])
    with pytest.raises(tfarrow.Error, match=message):
        tfarrow.loader(data, batch_size=1, **options)
