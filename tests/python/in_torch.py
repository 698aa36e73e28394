"""Run by test_torch.py, in a Python that has PyTorch. The file `plain` has the ids from 0 to 102."""

import tfarrow


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def raises(words, call):
    try:
        call()
    except tfarrow.UsageError as error:
        return words in str(error)


def check(name, method):
    def make():
        return tfarrow.loader(name, batch_size=8, shuffle=True, rank=1, world_size=2)

    alone, shared, resumed = make(), make(), make()
    # Only now: the loader must not need PyTorch to be imported first.
    from torch.utils.data import DataLoader

    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": method}
    workers = DataLoader(shared, persistent_workers=True, **options)
    for epoch in (0, 1):
        alone.set_epoch(epoch)
        shared.set_epoch(epoch)
        expected = ids(alone)
        assert ids(workers) == expected and len(workers) == len(expected) == 7
    assert raises("only the training loop knows", shared.state_dict)
    resumed.load_state_dict(shared.state_dict(batches=3))
    assert ids(DataLoader(resumed, **options)) == expected[3:]
    assert ids(DataLoader(alone, batch_size=None)) == expected


def check_stateful():
    from torchdata.stateful_dataloader import StatefulDataLoader

    def make():
        loader = tfarrow.loader("plain", batch_size=8, shuffle=True)
        return StatefulDataLoader(loader, batch_size=None, num_workers=2)

    expected, first, second = ids(make()), make(), make()
    batches = iter(first)
    assert ids(next(batches) for _ in range(5)) == expected[:5]
    second.load_state_dict(first.state_dict())
    assert ids(second) == expected[5:]


def check_arrays_and_rows():
    import torch

    array = next(iter(tfarrow.loader("plain", batch_size=4)))["id"]
    torch.from_numpy(array).add_(1)
    assert array.tolist() == [1, 2, 3, 4]
    for method in ("fork", "spawn"):
        options = {"batch_size": 10, "shuffle": True, "num_workers": 2, "multiprocessing_context": method}
        batches = torch.utils.data.DataLoader(tfarrow.open("plain").rows(), **options)
        assert sorted(sum(ids(batches), [])) == list(range(103))


if __name__ == "__main__":
    tfarrow.convert("plain", "zipped.tfrecord.gz")
    check("plain", "fork")
    check("plain", "spawn")
    check("zipped.tfrecord.gz", "fork")
    check_stateful()
    check_arrays_and_rows()
