"""Mixtures of data sets, held to their weights and to each data set's own epochs. All seeds are fixed."""

import collections
import itertools
import json
import math
import pickle
import random

import pyarrow as pa
import pytest
import tfarrow

# A row's id is its data set's number times this, plus its own.
APART = 10_000


def store(path, first, count, compression=None, **columns):
    tfarrow.write(pa.table({"id": range(first, first + count), **columns}), path, compression=compression)
    return tfarrow.open(path)


def stores(folder, sizes, zipped=()):
    folder.mkdir(exist_ok=True)
    return [
        store(folder / f"{nth}.tfrecord", nth * APART, size, "gzip" if nth in zipped else None)
        for nth, size in enumerate(sizes)
    ]


def batches(loader, count):
    return [batch["id"].tolist() for batch in itertools.islice(loader, count)]


def test_each_data_set_has_its_share_after_any_number_of_samples(tmp_path):
    data = stores(tmp_path, [50, 3, 17, 1, 200, 9, 30])
    for seed in range(20):
        chance = random.Random(seed)
        count = chance.randrange(1, len(data) + 1)
        weights = [chance.choice([0, 0.01, 0.3, 1, 7, 1e3]) for _ in range(count - 1)] + [chance.random()]
        loader = tfarrow.loader(tfarrow.mix(data[:count], weights), batch_size=100, shuffle=True, seed=seed)
        drawn = collections.Counter()
        for total, number in enumerate(itertools.chain.from_iterable(batches(loader, 5)), 1):
            drawn[number // APART] += 1
            for source, weight in enumerate(weights):
                off = abs(drawn[source] - total * weight / sum(weights))
                assert off <= math.ceil(math.log2(count)) / 2 + 1e-6 and (weight or not drawn[source])


@pytest.mark.parametrize("zipped", [(), (1,), (0, 1, 2)])
def test_each_data_set_goes_through_its_own_epochs_and_any_step_can_be_resumed(tmp_path, zipped):
    for seed in range(6):
        chance = random.Random(seed)
        sizes = [chance.randrange(40, 90), chance.randrange(1, 30), 2]
        mixture = tfarrow.mix(stores(tmp_path / str(seed), sizes, zipped), [5, 3, 1])
        ranks = chance.randrange(1, 5)
        options = dict(batch_size=chance.choice([1, 4, 7]), shuffle=seed > 0, seed=seed, world_size=ranks)
        options |= dict(numbers=True, buffer_size=2000)
        made = [tfarrow.loader(mixture, rank=rank, **options) for rank in range(ranks)]
        whole = [list(itertools.islice(loader, 60)) for loader in made]
        epochs = collections.defaultdict(list)
        for batch in itertools.chain.from_iterable(whole):
            assert (batch["id"] == APART * batch["_source"] + batch["_sample"]).all()
            assert len(batch["id"]) == options["batch_size"]
            for source, epoch, sample in zip(batch["_source"], batch["_epoch"], batch["_sample"], strict=True):
                epochs[source, epoch].append(sample)
        for (source, epoch), samples in epochs.items():
            is_last = (source, epoch + 1) not in epochs
            assert len(set(samples)) == len(samples) and (is_last or len(samples) == sizes[source])
        for done in (1, chance.randrange(50)):
            made[0].set_epoch(0)
            batches(made[0], done)
            state = json.dumps(made[0].state_dict())
            assert len(state) < 300
            for rank in range(ranks):
                fresh = tfarrow.loader(mixture, rank=rank, **options)
                fresh.load_state_dict(json.loads(state))
                assert batches(fresh, 60 - done) == batches(whole[rank][done:], 60)


def test_each_epoch_of_a_data_set_has_another_order(tmp_path):
    loader = tfarrow.loader(tfarrow.mix(stores(tmp_path, [40])), batch_size=40, shuffle=True)
    epochs = batches(loader, 5)
    assert len(set(map(tuple, epochs))) == 5 and all(sorted(epoch) == list(range(40)) for epoch in epochs)


def test_a_mixture_goes_on_with_other_ranks_and_from_far_ahead(tmp_path):
    mixture = tfarrow.mix(stores(tmp_path, [70, 11]), [0.7, 0.3])
    one = tfarrow.loader(mixture, batch_size=12, shuffle=True)
    state = one.state_dict() | {"position": 12 * 10**12}
    one.load_state_dict(state)
    three = [tfarrow.loader(mixture, batch_size=4, shuffle=True, rank=rank, world_size=3) for rank in range(3)]
    for loader in three:
        loader.load_state_dict(state)
    steps = zip(*(batches(loader, 20) for loader in three), strict=True)
    assert [sorted(sum(step, [])) for step in steps] == list(map(sorted, batches(one, 20)))


def test_every_rank_gets_its_share_of_a_small_data_set(tmp_path):
    mixture = tfarrow.mix(stores(tmp_path, [70, 11]), [0.9, 0.1])
    for rank in range(5):
        drawn = sum(batches(tfarrow.loader(mixture, batch_size=2, shuffle=True, rank=rank, world_size=5), 500), [])
        assert 60 < sum(number >= APART for number in drawn) < 140


def test_a_second_pass_repeats_no_order_of_the_first(tmp_path):
    loader = tfarrow.loader(tfarrow.mix(stores(tmp_path, [40])), batch_size=40, shuffle=True)
    assert len(set(map(tuple, batches(loader, 4) + batches(loader, 4)))) == 8


def test_one_data_set_may_have_splits(tmp_path):
    (tmp_path / "parted").mkdir()
    store(tmp_path / "parted/train.tfrecord", 0, 2)
    store(tmp_path / "parted/test.tfrecord", 2, 2)
    other = store(tmp_path / "other.tfrecord", APART, 2)
    with pytest.raises(tfarrow.UsageError, match="data set 1 of the mixture as `tfarrow.open"):
        tfarrow.loader(tfarrow.mix([other, tmp_path / "parted"]), batch_size=4)
    loader = tfarrow.loader(tfarrow.mix([other, tfarrow.open(tmp_path / "parted", split="train")]), batch_size=4)
    assert batches(loader, 1) == [[APART, 0, APART + 1, 1]]


def test_packed_rows_are_mixed_by_weight(tmp_path):
    short = store(tmp_path / "short.tfrecord", 0, 300, tokens=[[1] * (2 + n % 3) for n in range(300)])
    tokens = pa.array([[2] * (6 + n % 5) for n in range(40)], pa.list_(pa.int32()))
    long = store(tmp_path / "long.parquet", APART, 40, tokens=tokens)
    loader = tfarrow.loader(tfarrow.mix([short, long], [3, 1]), batch_size=8, shuffle=True, pack={"tokens": 16})
    rows = [row for batch in itertools.islice(loader, 25) for row in batch["tokens"].tolist()]
    assert collections.Counter(max(row) for row in rows) == {1: 150, 2: 50}
    assert all(len(set(row) - {0}) == 1 and len(row) == 16 for row in rows)
    batch = next(iter(tfarrow.loader(tfarrow.mix([short, long]), batch_size=4, pack={"tokens": 16}, numbers=True)))
    assert batch["_source"].tolist() == [0, 1, 0, 1] and batch["_epoch"].tolist() == [0] * 4


def test_windows_are_mixed_by_weight(tmp_path):
    a = store(tmp_path / "a.tfrecord", 0, 2, x=[[1, 2, 3], [4, 5]])
    b = store(tmp_path / "b.tfrecord", APART, 2, x=[[7, 8], [9]])
    with pytest.warns(tfarrow.DataWarning, match="fewer steps"):
        loader = tfarrow.loader(tfarrow.mix([a, b]), batch_size=6, window=("x", 2))
    assert next(iter(loader))["x"].tolist() == [[1, 2], [7, 8], [2, 3], [7, 8], [4, 5], [7, 8]]


def test_a_mixture_has_no_length_and_can_be_pickled(tmp_path):
    stores(tmp_path, [20, 5])
    mixture = tfarrow.mix([tmp_path / "0.tfrecord", [tmp_path / "1.tfrecord"]])
    loader = tfarrow.loader(mixture, batch_size=4, shuffle=True, where="id % 2 = 0")
    with pytest.raises(TypeError, match="no end"):
        len(loader)
    assert loader and "endless" in repr(loader)
    copied = batches(pickle.loads(pickle.dumps(loader)), 9)
    assert copied == batches(loader, 9) and not any(number % 2 for batch in copied for number in batch)


def test_a_state_is_for_one_mixture(tmp_path):
    a, b = stores(tmp_path, [20, 5])
    state = tfarrow.loader(tfarrow.mix([a, b], [0.7, 0.3]), batch_size=4).state_dict()
    tfarrow.loader(tfarrow.mix([a, b], [7, 3]), batch_size=4).load_state_dict(state)
    for other in (tfarrow.mix([a, b], [0.6, 0.4]), tfarrow.mix([b, a], [0.7, 0.3]), a):
        with pytest.raises(tfarrow.UsageError, match="not of this loader"):
            tfarrow.loader(other, batch_size=4).load_state_dict(state)


def test_an_error_names_the_record_in_its_own_data_set(tmp_path):
    a = store(tmp_path / "a.tfrecord", 0, 9, label=range(9))
    b = store(tmp_path / "b.tfrecord", APART, 4, label=[0, 1, None, 3])
    with pytest.raises(tfarrow.SchemaError, match=r"b\.tfrecord.*record 2\b"):
        batches(tfarrow.loader(tfarrow.mix([a, b]), batch_size=10, shuffle=True), 1)


def test_data_sets_that_do_not_go_together_are_refused(tmp_path):
    plain = store(tmp_path / "plain.tfrecord", 0, 2, label=[0, 1])

    def named(*names):
        return plain.set({"label": f"class_label(label, {list(names)})"})

    for parts, weights, message in [
        ([plain, plain.select("id")], None, 'data set 1 .* no column "label"'),
        ([plain.select("id"), plain], None, 'data set 0 .* no column "label"'),
        ([plain, plain.set({"label": "'cat'"})], None, "in those before"),
        ([named("cat", "dog"), named("dog", "cat")], None, "other class names"),
        ([plain, plain.where("id > 5")], None, "no samples"),
        ([plain, plain], [1, -1], "from 0 up"),
        ([plain, plain], [1, math.nan], "from 0 up"),
        ([plain, plain], [0, 0], "above 0"),
        ([plain, plain], [1], "one weight"),
        ([], None, "needs a data set"),
        (plain, None, "a list"),
    ]:
        with pytest.raises(tfarrow.UsageError, match=message):
            tfarrow.loader(tfarrow.mix(parts, weights), batch_size=2)
