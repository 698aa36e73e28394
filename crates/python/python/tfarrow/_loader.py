"""Batches of NumPy arrays for training."""

from __future__ import annotations

import ctypes
import importlib
import json
import multiprocessing.context
import multiprocessing.sharedctypes
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._arguments import Inputs, ReadOptions, choice, count, names_of, paths, words
from ._errors import UsageError
from ._lazy import Dataset, Lazy

if TYPE_CHECKING:
    from typing_extensions import Unpack

Fill = bool | int | float | str | bytes


class _Place(ctypes.Structure):
    """Where an iteration starts. Its owner shares it with PyTorch's workers, which may outlast an epoch."""

    _fields_ = [("epoch", ctypes.c_uint64), ("start", ctypes.c_uint64), ("is_read_by_workers", ctypes.c_bool)]


def _torch_worker() -> Any:
    data = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


class Loader:
    """The batches of one rank, from `tfarrow.loader`. Each iteration gives one epoch."""

    def __init__(self, data: Dataset, settings: dict[str, object]) -> None:
        self._recipe = data, settings
        self._native = data._source.loader(settings)
        self._length = len(self._native)
        self._place = multiprocessing.sharedctypes.RawValue(_Place)
        self._owner = os.getpid()
        # Where the latest iteration began, and how far it has got.
        self._began = self._position = 0
        # In a worker: how many batches it has given, and how many it had given in a state that was loaded.
        self._given = self._given_before = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type[Loader]:  # type: ignore[override]
        # DataLoader asks `isinstance`, which reads this. So PyTorch may be imported at any time, or never.
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(Loader)
        return type(self)

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        return self._length

    @property
    def epoch(self) -> int:
        """The epoch that the next iteration gives."""
        return int(self._place.epoch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, and with it the order. The epoch of a loaded state goes on where it was."""
        if count("epoch", epoch) != self.epoch:
            self._move(epoch, 0)
        self._began = self._position = self._place.start

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = _torch_worker()
        self._began = self._position = self._place.start
        first, every = (worker.id, worker.num_workers) if worker else (0, 1)
        self._given, self._given_before = self._given_before, 0
        if worker or self._owner == os.getpid():
            self._place.is_read_by_workers = bool(worker)
        return self._batches(self.epoch, self._began, first + self._given * every, every)

    def _batches(self, epoch: int, start: int, first: int, every: int) -> Iterator[dict[str, Any]]:
        run = self._native.run(epoch, start, first, every)
        while step := run.next():
            if epoch == self.epoch:
                self._position, self._given = step[1], self._given + 1
            yield step[0]
        if epoch == self.epoch and not _torch_worker():
            self._own_place().start = 0

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Where the loader is, as a small dictionary that JSON can hold. It is the same on every rank.

        Args:
            batches: How many batches of this iteration have been used. It is needed where something reads ahead of
                the training loop, as the workers of a DataLoader do.
        """
        position, more = self._position, {}
        if worker := _torch_worker():
            # torchdata's StatefulDataLoader asks each worker, and gives each its own state back.
            position, more = self._place.start, {"worker": [worker.id, worker.num_workers, self._given]}
        elif batches is not None:
            if (later := self._native.advance(self._began, count("batches", batches))) is None:
                raise UsageError(f"this iteration has fewer than {batches} batches")
            position = later
        elif self._place.is_read_by_workers:
            hint = "`state_dict(batches=n)` gives the state after n batches of this iteration"
            raise UsageError("only the training loop knows how far a DataLoader with workers has got", hint)
        return {**json.loads(self._native.state_at(self.epoch, position)), **more}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on at the batch after `state`. A state for other data or other options is refused."""
        epoch, position = self._native.place_of(json.dumps(dict(state)))
        worker = _torch_worker()
        *whose, given = state.get("worker", [0])
        if whose and whose != (worker and [worker.id, worker.num_workers]):
            raise UsageError(f"the state is that of worker {whose[0]} of {whose[1]} in a DataLoader")
        self._move(epoch, position)
        self._given = self._given_before = given

    def _move(self, epoch: int, position: int) -> None:
        place = self._own_place()
        place.epoch, place.start, place.is_read_by_workers = epoch, position, False
        self._began = self._position = position

    def _own_place(self) -> _Place:
        """A forked process that moves must not move its parent."""
        if self._owner != os.getpid() and not _torch_worker():
            self._owner = os.getpid()
            self._place = multiprocessing.sharedctypes.RawValue(_Place, self.epoch, self._place.start)
        return self._place

    def __reduce__(self) -> tuple[object, ...]:
        state = json.loads(self._native.state_at(self.epoch, self._place.start))
        # Shared memory can go only to a process that is being started.
        shared = self._place if multiprocessing.context.get_spawning_popen() else None
        return _restore, (*self._recipe, state, shared, self._owner)

    def __repr__(self) -> str:
        return f"<tfarrow.Loader: {len(self)} batches of {self._recipe[0]!r}>"


def _restore(data: Dataset, settings: dict[str, object], state: dict[str, Any], shared: Any, owner: int) -> Loader:
    restored = Loader(data, settings)
    restored.load_state_dict(state)
    if shared is not None:
        restored._place, restored._owner = shared, owner
    return restored


def loader(
    inputs: Inputs | Dataset,
    *,
    batch_size: int,
    shuffle: bool = False,
    seed: int = 0,
    rank: int = 0,
    world_size: int = 1,
    drop_last: bool = False,
    columns: str | Iterable[str] | None = None,
    where: str | None = None,
    pad: Mapping[str, int | Sequence[int]] | None = None,
    truncate: bool = False,
    fill: float | Mapping[str, Fill] | None = None,
    window: tuple[str | Iterable[str], int] | None = None,
    buffer_size: int | str | None = None,
    **options: Unpack[ReadOptions],
) -> Loader:
    """Make batches for training: dictionaries of NumPy arrays, with each row once in an epoch over all ranks.

    Args:
        inputs: Files as `read` takes them, or a data set.
        batch_size: The most rows in one rank's batch.
        shuffle: Give each epoch a random order, which `seed` and the epoch decide.
        rank: This process's number among the `world_size` that share each epoch.
        drop_last: Give only full batches.
        pad: The length of some lists, as in `{"tokens": 512}`. Others are padded to the batch's longest.
            `NAME_length` has their own lengths. A member of a struct is named as in `"steps.action"`.
        truncate: Cut a list that is longer than its `pad`. Otherwise that is an error.
        fill: What stands for a NULL number and pads lists: one number, or a value for each column.
        window: A list and a number of steps, as in `("steps", 8)`. Each run of that many is then one sample.
        buffer_size: For compressed files, buckets and windows: the bytes of rows that are shuffled together.
            The default is 128 MiB.
        options: The reading options of `read`.
    """
    importlib.import_module("numpy")
    if isinstance(fill, str | bytes):
        raise UsageError("one `fill` for all columns is a number", 'text takes its own, as in `fill={"name": "?"}`')
    lengths = {name: size if isinstance(size, Sequence) else [size] for name, size in (pad or {}).items()}
    settings: dict[str, object] = {
        "batch_size": count("batch_size", batch_size, bits=32),
        "shuffle": bool(shuffle),
        "seed": count("seed", seed, bits=64),
        "rank": count("rank", rank, bits=32),
        "world_size": count("world_size", world_size, bits=32),
        "drop_last": bool(drop_last),
        "window": window and (names_of(window[0]), count("a window", window[1], bits=31)),
        "buffer_size": None if buffer_size is None else str(buffer_size),
        "fill": None if isinstance(fill, Mapping) else fill,
        "fills": dict(fill) if isinstance(fill, Mapping) else {},
        "pad": {name: [count("pad", size, bits=32) for size in sizes] for name, sizes in lengths.items()},
        "truncate": bool(truncate),
    }
    if not isinstance(inputs, Lazy):
        wanted, reading = choice(columns, where, None, options)
        return Loader(Dataset(paths(inputs), wanted, words(reading)), settings)
    if not isinstance(inputs, Dataset):
        raise UsageError("a loader reads files, not the result of a query", "`tfarrow.write` makes files of it")
    if options:
        raise UsageError(f"{next(iter(options))} is an option of `tfarrow.open` when the input is a data set")
    return Loader(inputs._narrowed(columns, where), settings)
