"""Checks that test_torch.py runs by name, in a Python that has PyTorch. All seeds are fixed.

A loader of `plain` has the ids from 0 to 102, and `zipped.tfrecord.gz` has the same.
"""

import functools
import io
import itertools
import logging
import random
import sys
import warnings

import tfarrow

# With these options a rank has this many batches in an epoch.
OPTIONS = {"batch_size": 11, "shuffle": True, "rank": 1, "world_size": 2, "threads": 1}
STEPS, EPOCHS = 5, 3
FORK = {"num_workers": 2, "multiprocessing_context": "fork"}
SPAWN = {"num_workers": 2, "multiprocessing_context": "spawn"}
PERSISTENT = {"persistent_workers": True}
# The last has more workers than batches.
WORKERS = [{}, FORK, FORK | PERSISTENT, FORK | PERSISTENT | {"num_workers": 3}, FORK | {"num_workers": 6}]


def make(name="plain"):
    return tfarrow.loader(name, **OPTIONS)


def ids(batches, count=None):
    return [batch["id"].tolist() for batch in itertools.islice(batches, count)]


@functools.cache
def epoch(number, name="plain"):
    """What every way of reading must give: the only pass of a new loader that was told its epoch."""
    loader = make(name)
    loader.set_epoch(number)
    return ids(loader)


def never_stopped(name="plain"):
    return [epoch(number, name) for number in range(EPOCHS)]


def stored(state):
    import torch

    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def plain_loader(loader, **options):
    # Only now: the loader must not need PyTorch to be imported first.
    from torch.utils.data import DataLoader

    return DataLoader(loader, batch_size=None, **options)


def stateful_loader(loader, **options):
    from torchdata.stateful_dataloader import StatefulDataLoader

    return StatefulDataLoader(loader, batch_size=None, **options)


def train_with_stops(start, stops, seed, name="plain"):
    """The batches of each epoch of a run that is started anew after each of the steps `stops`.

    `start(state)` gives a loader, what iterates it, and a function that saves after some batches of a pass.
    """
    chance = random.Random(seed)
    sets_epochs = chance.random() < 0.5
    seen = [[] for _ in range(EPOCHS)]
    state, step = None, 0
    for stop in [*stops, STEPS * EPOCHS]:
        loader, batches, save = start(name, state)
        while step < stop:
            number = step // STEPS
            if sets_epochs:
                loader.set_epoch(number)
            left = STEPS - step % STEPS
            # A plain loop asks for a batch after the last. Lightning does not.
            runs_out = stop - step >= left and chance.random() < 0.5
            taken = ids(batches, None if runs_out else min(left, stop - step))
            assert len(taken) == min(left, stop - step), (seed, stops, step, taken)
            seen[number] += taken
            step += len(taken)
        state = stored(save(len(taken)))
    return seen


def check_stops(start, seed, name="plain"):
    """Stops after every batch, and then after a few."""
    chance = random.Random(seed)
    steps = range(1, STEPS * EPOCHS)
    few = [sorted({*chance.sample(steps, 2), STEPS * chance.randrange(1, EPOCHS)}) for _ in range(2)]
    for nth, stops in enumerate([steps, *few]):
        assert train_with_stops(start, stops, 10 * seed + nth, name) == never_stopped(name), (seed, stops)


def with_data_loader(options):
    def start(name, state):
        loader = make(name)
        if state:
            loader.load_state_dict(state)
        batches = loader if options is None else plain_loader(loader, **options)
        return loader, batches, lambda count: loader.state_dict(batches=count) if options else loader.state_dict()

    return start


def with_stateful_loader(options, wrap=lambda loader: loader):
    def start(name, state):
        loader = make(name)
        batches = stateful_loader(wrap(loader), **options)
        if state:
            batches.load_state_dict(state)
        return loader, batches, lambda _: batches.state_dict()

    return start


def wrapped(loader):
    """A data set around the loader, as a transform would be. It starts the loader only at its own first batch."""
    from torch.utils.data import IterableDataset

    class Wrapper(IterableDataset):
        state_dict, load_state_dict = staticmethod(loader.state_dict), staticmethod(loader.load_state_dict)

        def __iter__(self):
            yield from loader

    return Wrapper()


def a_data_loader_resumes_at_any_batch():
    for seed, options in enumerate([None, *WORKERS]):
        check_stops(with_data_loader(options), seed)
    check_stops(with_data_loader(FORK), 9, "zipped.tfrecord.gz")
    assert train_with_stops(with_data_loader(SPAWN | PERSISTENT), [7], 0) == never_stopped()


def a_stateful_data_loader_resumes_at_any_batch():
    for seed, options in enumerate(WORKERS):
        check_stops(with_stateful_loader(options), seed)
    check_stops(with_stateful_loader(FORK), 8, "zipped.tfrecord.gz")
    check_stops(with_stateful_loader(FORK | PERSISTENT, wrapped), 9)


def a_stateful_data_loader_goes_on_between_epochs():
    for options, count, chosen in itertools.product(WORKERS[:4], [None, STEPS, 2], [None, 7]):
        if count == 2 and chosen is None:
            continue
        before = stateful_loader(make(), **options)
        ids(before, count)
        loader = make()
        after = stateful_loader(loader, **options)
        after.load_state_dict(stored(before.state_dict()))
        if chosen:
            loader.set_epoch(chosen)
        number = chosen or 1
        assert [ids(after), ids(after)] == [epoch(number), epoch(number + 1)], (options, count, chosen)

    before = stateful_loader(make(), **FORK)
    ids(before, STEPS)
    after = stateful_loader(make(), **SPAWN)
    after.load_state_dict(before.state_dict())
    assert ids(after) == epoch(1)


def the_epoch_is_known_once_a_stateful_data_loader_has_a_state():
    whole = sum(never_stopped(), [])
    for options, count in itertools.product([{}, FORK, FORK | {"snapshot_every_n_steps": 2}], [2, STEPS, None]):
        before = stateful_loader(make(), **options)
        done = len(ids(before) + ids(before, count))
        loader = make()
        after = stateful_loader(loader, **options)
        after.load_state_dict(stored(before.state_dict()))
        assert [batch for _ in range(loader.epoch, EPOCHS) for batch in ids(after)] == whole[done:], (options, count)


def earlier_states_of_workers_go_on():
    before = stateful_loader(make(), **FORK)
    ids(before, 3)
    state = stored(before.state_dict())
    for worker in state["_snapshot"]["_worker_snapshots"].values():
        del worker["dataset_state"]["turn"], worker["dataset_state"]["idle"]
    after = stateful_loader(make(), **FORK)
    after.load_state_dict(state)
    assert [ids(after), ids(after)] == [epoch(0)[3:], epoch(1)]


def each_pass_of_a_data_loader_is_the_next_epoch():
    import torch

    for options in [*WORKERS, FORK | {"multiprocessing_context": "forkserver"} | PERSISTENT]:
        loader = make()
        batches = plain_loader(loader, **options)
        assert len(batches) == STEPS
        for number, count in enumerate([None, 1, None, STEPS, 3, None]):
            # Every pass's workers get the same seed.
            torch.manual_seed(0)
            assert ids(batches, count) == epoch(number)[:count], (options, number)
        assert loader.epoch == 6
        loader.set_epoch(2)
        assert [ids(batches), ids(loader), ids(plain_loader(loader, **FORK))] == [epoch(2), epoch(3), epoch(4)]
        try:
            loader.state_dict()
        except tfarrow.UsageError as error:
            assert "only the training loop knows" in str(error)
        else:
            raise AssertionError("workers read ahead, so the loader cannot know")


def late_workers_keep_to_their_own_pass():
    import multiprocessing

    # The workers of the first pass start only after those of the second.
    may_start = multiprocessing.get_context("fork").Event()
    loader = make()
    loader.set_epoch(3)
    first = iter(plain_loader(loader, worker_init_fn=lambda _: may_start.wait(), **FORK))
    loader.set_epoch(8)
    assert ids(plain_loader(loader, **FORK)) == epoch(8)
    may_start.set()
    assert [ids(first), ids(loader)] == [epoch(3), epoch(9)]


def a_data_set_may_repeat_the_loader_or_set_its_epoch():
    from torch.utils.data import IterableDataset

    class Repeated(IterableDataset):
        def __init__(self, epochs):
            self.loader, self.epochs = make(), epochs

        def __iter__(self):
            for number in self.epochs:
                if number is not None:
                    self.loader.set_epoch(number)
                yield from self.loader

    for epochs, expected in [([None] * 20, range(20)), ([4, 2, None, 9], [4, 2, 3, 9])]:
        found = ids(plain_loader(Repeated(epochs), **FORK))
        assert sorted(found) == sorted(batch for number in expected for batch in epoch(number))


def lightning_runner():
    """A function that trains under Lightning, and returns the batches."""
    import lightning
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")

    class Model(lightning.LightningModule):
        def __init__(self, batches, manual_steps):
            super().__init__()
            self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []
            self.train_dataloader = batches
            self.manual_steps, self.automatic_optimization = manual_steps, not manual_steps

        def training_step(self, batch, _):
            self.seen.append(batch["id"].tolist())
            for _ in range(self.manual_steps):
                self.optimizers().step()
            return self.weight.sum()

        def validation_step(self, batch, _):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    def fit(batches, start=None, folder=None, validates=False, manual_steps=0, **options):
        """The batches of a run. It saves into `folder` after each step and each epoch."""
        savers = [
            ModelCheckpoint(folder, "batch-{step}", every_n_train_steps=1, save_top_k=-1),
            ModelCheckpoint(folder, "end-{step}", save_top_k=-1),
        ]
        saving = {"callbacks": savers} if folder else {"enable_checkpointing": False}
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=EPOCHS, **saving, **quiet, **options)
        module = Model(batches, manual_steps)
        trainer.fit(module, val_dataloaders=make() if validates else None, ckpt_path=start)
        if folder:
            trainer.save_checkpoint(f"{folder}/final.ckpt")
        return module.seen

    return fit


def lightning_resumes_at_any_batch():
    fit = lightning_runner()
    whole = sum(never_stopped(), [])
    ways = [
        (make, {}),
        (make, {"validates": True}),
        (make, {"reload_dataloaders_every_n_epochs": 1}),
        (lambda: stateful_loader(make()), {}),
        (lambda: stateful_loader(make(), **FORK), {}),
        (lambda: stateful_loader(make(), **FORK, **PERSISTENT), {"validates": True}),
        (lambda: stateful_loader(make(), **FORK, snapshot_every_n_steps=3), {}),
    ]
    for seed, (batches, options) in enumerate(ways):
        assert fit(batches, folder=f"way{seed}", **options) == whole, seed
        steps = range(1, len(whole))
        stops = [("batch", step) for step in (steps if seed == 0 else [STEPS, *random.Random(seed).sample(steps, 2)])]
        for kind, step in [*stops, ("end", STEPS), ("end", 2 * STEPS)]:
            assert fit(batches, f"way{seed}/{kind}-step={step}.ckpt", **options) == whole[step:], (seed, kind, step)

    for options in [*WORKERS[:3], SPAWN | PERSISTENT | {"num_workers": 1}]:
        resumed = fit(lambda options=options: plain_loader(make(), **options), f"way0/end-step={STEPS}.ckpt")
        assert resumed == whole[STEPS:], options
    for options in WORKERS[:3]:
        assert fit(lambda options=options: plain_loader(make(), **options)) == whole
        limited = fit(lambda options=options: plain_loader(make(), **options), limit_train_batches=3)
        assert limited == [batch for batches in never_stopped() for batch in batches[:3]]

    for nth, batches in enumerate([make, lambda: stateful_loader(make(), **FORK)]):
        assert fit(batches, folder=f"limited{nth}", limit_train_batches=3) == limited
        for kind, step in [("batch", 3), ("end", 3), ("batch", 4)]:
            resumed = fit(batches, f"limited{nth}/{kind}-step={step}.ckpt", limit_train_batches=3)
            assert resumed == limited[step:], (nth, kind, step)


def lightning_resumes_from_a_validation_within_an_epoch():
    fit = lightning_runner()
    whole = sum(never_stopped(), [])
    limited = [batch for batches in never_stopped() for batch in batches[:3]]
    ways = [
        (FORK, {"val_check_interval": STEPS}, STEPS, whole),
        (FORK | PERSISTENT, {"val_check_interval": 1}, 2 * STEPS, whole),
        (FORK, {"val_check_interval": 3, "limit_train_batches": 3}, 3, limited),
    ]
    for nth, (workers, options, step, expected) in enumerate(ways):
        run = functools.partial(fit, lambda workers=workers: stateful_loader(make(), **workers), validates=True)
        assert run(folder=f"validated{nth}", **options) == expected
        assert run(f"validated{nth}/end-step={step}.ckpt", **options) == expected[step:], nth


def lightning_resumes_a_run_that_was_resumed_at_the_end_of_an_epoch():
    fit = lightning_runner()
    whole = sum(never_stopped(), [])
    fit(make, folder="first")
    for kind, options in [("batch", {}), ("end", {"validates": True, "val_check_interval": 2})]:
        assert fit(make, f"first/batch-step={STEPS}.ckpt", folder=kind, **options) == whole[STEPS:]
        for step in [STEPS + 2, 2 * STEPS + 2] + [2 * STEPS] * (kind == "batch"):
            assert fit(make, f"{kind}/{kind}-step={step}.ckpt", **options) == whole[step:], (kind, step)
    assert fit(make, f"batch/end-step={2 * STEPS}.ckpt") == whole[2 * STEPS :]


def lightning_resumes_twice_under_manual_optimization():
    fit = functools.partial(lightning_runner(), make, manual_steps=2)
    whole = sum(never_stopped(), [])
    validating = {"validates": True, "val_check_interval": 2}
    fit(folder="manual")
    assert fit(f"manual/batch-step={2 * STEPS}.ckpt", folder="again", **validating) == whole[STEPS:]
    for batch in [STEPS + 2, 2 * STEPS + 2]:
        assert fit(f"again/end-step={2 * batch}.ckpt", **validating) == whole[batch:], batch
    # A checkpoint from after an epoch is none from a validation, however often the run was resumed.
    assert fit(f"again/end-step={2 * (STEPS + 2)}.ckpt", folder="third") == whole[STEPS + 2 :]
    assert fit(f"third/end-step={4 * STEPS}.ckpt") == whole[2 * STEPS :]


def lightning_goes_on_after_max_steps():
    fit = lightning_runner()
    whole = sum(never_stopped(), [])
    ways = [(make, False), (lambda: stateful_loader(make()), True), (lambda: stateful_loader(make(), **FORK), False)]
    for (nth, (batches, validates)), stop in itertools.product(enumerate(ways), [STEPS, STEPS + 2]):
        run = functools.partial(fit, batches, validates=validates)
        folder = f"cut{nth}-{stop}"
        assert run(folder=folder, max_steps=stop) == whole[:stop]
        assert run(f"{folder}/final.ckpt") == whole[stop:], (nth, stop)
        assert run(f"{folder}/final.ckpt", max_steps=13) == whole[stop:13], (nth, stop)
        if not validates:
            assert run(f"{folder}/end-step={stop}.ckpt") == whole[stop:], (nth, stop)
            assert run(f"{folder}/end-step={stop}.ckpt", max_steps=13) == whole[stop:13], (nth, stop)


def lightning_resumes_a_mixture():
    fit = lightning_runner()

    def mixed():
        return tfarrow.loader(tfarrow.mix(["plain", "zipped.tfrecord.gz"], [2, 1]), **OPTIONS)

    whole = ids(mixed(), 12)
    for nth, batches in enumerate([mixed, lambda: stateful_loader(mixed(), **FORK)]):
        assert fit(batches, folder=f"mixed{nth}", max_steps=7) == whole[:7]
        for saved, done in [("batch-step=3", 3), ("final", 7)]:
            assert fit(batches, f"mixed{nth}/{saved}.ckpt", max_steps=12) == whole[done:], (nth, saved)


def arrays_and_rows_suit_pytorch():
    import torch

    array = next(iter(tfarrow.loader("plain", batch_size=4)))["id"]
    torch.from_numpy(array).add_(1)
    assert array.tolist() == [1, 2, 3, 4]
    for method in ("fork", "spawn"):
        options = {"batch_size": 10, "shuffle": True, "num_workers": 2, "multiprocessing_context": method}
        batches = torch.utils.data.DataLoader(tfarrow.open("plain").rows(), **options)
        assert sorted(sum(ids(batches), [])) == list(range(103))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    tfarrow.convert("plain", "zipped.tfrecord.gz")
    assert len({str(batches) for batches in never_stopped()}) == EPOCHS
    for check in sys.argv[1:]:
        globals()[check]()
