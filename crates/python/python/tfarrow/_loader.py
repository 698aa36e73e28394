"""Batches of NumPy arrays for training."""

from __future__ import annotations

import functools
import importlib
import json
import multiprocessing.context
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._arguments import Inputs, LoaderOptions, count, paths, steps_of, words
from ._decoding import Image, images_of
from ._epochs import Place, Progress, Share, Worker, joined
from ._errors import UsageError
from ._lazy import Dataset, Lazy
from ._mixture import Mixture, OpenMixture
from ._shared import Shared
from ._torch import (
    Callers,
    align_lightning,
    callers,
    held_states,
    is_measured_by_lightning,
    stateful_loader_around,
    worker_info,
)
from ._window import Window, window_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

Fill = bool | int | float | str | bytes
# More batches than any run takes.
_ENDLESS = 10**12


class Loader:
    """The batches of one rank, from `tfarrow.loader`.

    Each pass over it is the next epoch, unless `set_epoch` chose one or a loaded state resumes one.
    """

    def __init__(self, data: Dataset | OpenMixture, settings: dict[str, object]) -> None:
        self._recipe = data, settings
        self._native = data._source.loader(settings) if isinstance(data, Dataset) else data.loader(settings)
        # A mixture has no length.
        self._length = self._native.length()
        self._progress = Shared(Progress())
        # Where this process's latest pass began, how far it has got, and how often the loader was moved.
        self._began = Place(0)
        self._reached = Place(0)
        self._moves = 0
        self._worker: Worker | None = None
        # In a spawned worker: the callers in its parent.
        self._parent_callers: Callers | None = None
        # The StatefulDataLoaders around this loader, which hold a loaded state back until their next pass.
        self._holders: weakref.WeakSet[Any] = weakref.WeakSet()

    @property  # type: ignore[misc]
    def __class__(self) -> type[Loader]:  # type: ignore[override]
        # DataLoader asks `isinstance`, which reads this. So PyTorch may be imported at any time, or never.
        if data := sys.modules.get("torch.utils.data"):
            data.IterableDataset.register(Loader)
            if (holder := stateful_loader_around(self)) is not None:
                self._holders.add(holder)
        return type(self)

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        # Asking for the length is Lightning's only call to a loader before it decides whether to load the state.
        align_lightning()
        # Lightning reads a batch ahead from a loader that has no length, and its checkpoints would then skip that one.
        if self._length is None and is_measured_by_lightning():
            return _ENDLESS
        if self._length is None:
            raise TypeError("a mixture has no end, and so no length; take its batches with `itertools.islice`")
        return self._length

    def __bool__(self) -> bool:
        return self._length != 0

    @property
    def epoch(self) -> int:
        """The epoch that the loader is in. Once its last batch is handed out, that is the next one."""
        if worker := self._as_worker():
            if worker.wish is not None:
                return worker.wish.epoch if isinstance(worker.wish, Place) else worker.wish
            if not worker.share.is_idle:
                return worker.share.start.epoch
        progress = self._progress.read()
        if not worker and (held := self._held_epoch()) is not None:
            return max(held, progress.chosen or 0)
        if worker or progress.is_chosen:
            return progress.upcoming.epoch
        if progress.workers_start:
            return progress.workers_start.epoch + progress.have_workers_ended
        return self._reached.epoch + self._ends_after(self._reached, 0)

    def _held_epoch(self) -> int | None:
        """The epoch in which a state goes on that a StatefulDataLoader has loaded and not yet passed on."""
        for holder in self._holders:
            if held := held_states(holder):
                start, given, _, _ = functools.reduce(joined, map(self._share_of, held.states))
                return start.epoch + (held.have_workers_ended or self._ends_after(start, given + held.later_batches))
        return None

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass, and with it the order. That of a loaded state goes on where it was."""
        epoch = count("epoch", epoch)
        if worker := self._as_worker():
            if not (isinstance(worker.wish, Place) and worker.wish.epoch == epoch):
                worker.wish = epoch
            return
        with self._progress.locked() as progress:
            progress.choose(epoch)
        self._move(progress.upcoming)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._refuse_second_sharing()
        self._return_to_saved_batch()
        if worker := self._as_worker():
            worker.begin()
            return self._batches_of(worker)
        with self._progress.locked() as progress:
            progress.start_at(callers().lightning_epoch)
            progress.workers_start = None
        self._began = self._reached = progress.upcoming
        return self._batches()

    def _refuse_second_sharing(self) -> None:
        is_shared = any(told.is_shared_by_accelerate for told in (callers(), self._parent_callers) if told)
        if is_shared and self._recipe[1]["world_size"] != 1:
            raise UsageError(
                "this loader has one rank's rows, and Accelerate would share them out again and lose the others",
                "keep the loader and its DataLoader out of `accelerator.prepare`, and move each batch with "
                "`accelerate.utils.send_to_device`",
            )

    def _return_to_saved_batch(self) -> None:
        """After `fit`, Lightning has dropped its iterator, so a StatefulDataLoader begins a pass to save a state.

        That pass must be the rest of the epoch that `fit` left, not the next one.
        """
        batches = (self._parent_callers or callers()).lightning_saved_batches
        position = self._native.advance(0, batches) if batches else None
        if not position:
            return
        worker = self._as_worker()
        with self._progress.locked() as progress:
            if progress.is_chosen or progress.upcoming.position > 0 or progress.upcoming.epoch == 0:
                return
            place = Place(progress.upcoming.epoch - 1, position)
            if worker:
                worker.wish = place
            else:
                progress.load(place, self._ends_after(place, 0))

    def _batches(self) -> Iterator[dict[str, Any]]:
        # The epoch is taken only when a batch is wanted, since trainers make iterators that they never use.
        with self._progress.locked() as progress:
            progress.start_at(callers().lightning_epoch)
            start = progress.upcoming
            changes = progress.begin(start, in_workers=False)
        moves = self._moves
        self._began = self._reached = start
        run = self._native.run(start.epoch, start.position, 0, 1)
        while step := run.next():
            batch, position = step
            reached = Place(start.epoch, position)
            if moves == self._moves or start.epoch == self._reached.epoch:
                self._began = start
                self._reached = reached
            if self._ends_after(reached, 0):
                with self._progress.locked() as progress:
                    progress.end(changes)
            yield batch
        with self._progress.locked() as progress:
            progress.end(changes)
        self._reached = progress.upcoming

    def _batches_of(self, worker: Worker) -> Iterator[dict[str, Any]]:
        dropped = worker.settle()
        start, given, turn, _ = worker.share
        # Any batch can stand for those, as long as a `collate_fn` takes it.
        for _ in range(dropped):
            if step := self._native.run(start.epoch, 0, 0, 1).next():
                yield step[0]
        first = (worker.id - (turn or 0)) % worker.team_size + given * worker.team_size
        run = self._native.run(start.epoch, start.position, first, worker.team_size)
        try:
            while step := run.next():
                batch, position = step
                given += 1
                worker.share = Share(start, given, turn)
                if self._ends_after(Place(start.epoch, position), 0):
                    worker.end()
                yield batch
        finally:
            if worker.share == Share(start, given, turn):
                worker.share = worker.share._replace(is_idle=True)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Where the loader is, as a small dictionary that JSON can hold. It is the same on every rank.

        Args:
            batches: How many batches of this pass have been used. It is needed where something reads ahead of the
                training loop, as the workers of a DataLoader do.
        """
        if worker := self._as_worker():
            # torchdata's StatefulDataLoader asks each worker, and gives each its own state back.
            start, given, turn, is_idle = worker.share
            own = {"worker": [worker.id, worker.team_size, given], "turn": turn, "idle": is_idle}
            return self._state_at(start) | own
        workers_start = self._progress.read().workers_start
        if batches is not None:
            start = workers_start or self._began
            position = self._native.advance(start.position, count("batches", batches))
            if position is None:
                raise UsageError(f"this pass has fewer than {batches} batches")
            return self._state_at(Place(start.epoch, position))
        if workers_start:
            hint = "`state_dict(batches=n)` gives the state after n batches of this pass"
            raise UsageError("only the training loop knows how far a DataLoader with workers has got", hint)
        return self._state_at(self._reached)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on at the batch after `state`. A state for other data or other options is refused."""
        place = self._place_of(state)
        worker = self._as_worker()
        if "worker" in state:
            number, team_size, _ = state["worker"]
            if not worker or (number, team_size) != (worker.id, worker.team_size):
                raise UsageError(f"the state is that of worker {number} of {team_size} in a DataLoader")
            worker.restore(self._share_of(state))
        elif worker:
            worker.wish = place
        else:
            told = callers()
            is_finished = told.is_restored_pass_finished
            has_ended = self._ends_after(place, 0) or (told.is_lightning_epoch_over and place.position > 0)
            with self._progress.locked() as progress:
                chosen = progress.chosen
                progress.load(place, has_ended)
                # A StatefulDataLoader holds a state back until its next pass, so `set_epoch` came after the state.
                if is_finished is not None and chosen is not None and (is_finished or chosen >= place.epoch):
                    progress.choose(chosen)
                    place = progress.upcoming
            self._move(place)

    def _move(self, place: Place) -> None:
        self._began = self._reached = place
        self._moves += 1

    def _ends_after(self, place: Place, batches: int) -> bool:
        return bool(self._length) and self._native.advance(place.position, batches + 1) is None

    def _state_at(self, place: Place) -> dict[str, Any]:
        return json.loads(self._native.state_at(place.epoch, place.position))

    def _place_of(self, state: Mapping[str, Any]) -> Place:
        return Place(*self._native.place_of(json.dumps(dict(state))))

    def _share_of(self, state: Mapping[str, Any]) -> Share:
        given = state["worker"][2] if "worker" in state else 0
        return Share(self._place_of(state), given, state.get("turn"), state.get("idle", False))

    def _as_worker(self) -> Worker | None:
        if self._worker is None and (info := worker_info()):
            self._worker = Worker(info, self._progress, self._ends_after, self._parent_callers or callers())
        return self._worker

    def __reduce__(self) -> tuple[object, ...]:
        parent_callers = callers() if multiprocessing.context.get_spawning_popen() else None
        attributes = {"_progress": self._progress, "_began": self._began, "_parent_callers": parent_callers}
        return _restore, (*self._recipe, self._state_at(self._reached)), attributes

    def __repr__(self) -> str:
        length = "endless" if self._length is None else self._length
        return f"<tfarrow.Loader: {length} batches of {self._recipe[0]!r}>"


def _restore(data: Dataset | OpenMixture, settings: dict[str, object], state: dict[str, Any]) -> Loader:
    restored = Loader(data, settings)
    restored._reached = restored._place_of(state)
    return restored


def loader(
    inputs: Inputs | Dataset | Mixture,
    *,
    batch_size: int,
    shuffle: bool = False,
    seed: int = 0,
    rank: int = 0,
    world_size: int = 1,
    drop_last: bool = False,
    pad: Mapping[str, int | Sequence[int]] | None = None,
    truncate: bool = False,
    fill: float | Mapping[str, Fill] | None = None,
    decode: Mapping[str, Image] | None = None,
    window: Window | tuple[str | Iterable[str], int] | None = None,
    pack: Mapping[str, int] | None = None,
    split_long: bool = False,
    numbers: bool = False,
    buffer_size: int | str | None = None,
    **options: Unpack[LoaderOptions],
) -> Loader:
    """Make batches for training: dictionaries of NumPy arrays, with each row once in an epoch over all ranks.

    Args:
        inputs: Files as `read` takes them, a data set, or a `mix` of several.
        batch_size: The most rows in one rank's batch.
        shuffle: Give each epoch a random order, which `seed` and the epoch decide.
        rank: This process's number among the `world_size` that share each epoch.
        drop_last: Give only full batches.
        pad: The length of some lists, as in `{"tokens": 512}`. Others are padded to the batch's longest.
            `NAME_length` has their own lengths. A member of a struct is named as in `"steps.action"`.
        truncate: Cut a list that is longer than its `pad` or `pack`. Otherwise that is an error.
        fill: What stands for a NULL number and pads lists: one number, or a value for each column.
        decode: Columns or members with image files, and what each is decoded to, as in `{"image": Image((224, 224))}`.
        window: Make a sample of each run of steps: a `Window`, or for short a list and a number, as in `("steps", 8)`.
        pack: Lists and the length of a packed row, as in `{"tokens": 2048}`. A sample is then several whole documents,
            with `NAME_segment` and `NAME_position`. Other columns get a value for each segment.
        split_long: Pack a document that is longer than a row in several pieces.
        numbers: Add `_sample` and `_epoch`, and for a mixture `_source`, to seed your own transforms with.
        buffer_size: For compressed files, buckets and windows: the bytes of rows that are shuffled together.
            The default is 128 MiB.
        options: Those of `read`. `seed` decides a `sample` too.
    """
    # Under conda, NumPy has to load the C++ library first: PyTorch cannot use the older one that pyarrow's wheel finds.
    importlib.import_module("numpy")
    if isinstance(fill, str | bytes):
        raise UsageError("one `fill` for all columns is a number", 'text takes its own, as in `fill={"name": "?"}`')
    if not isinstance(pack, Mapping | None):
        raise UsageError("`pack` takes a length for each column", 'as in `pack={"tokens": 2048}`')
    lengths = {name: size if isinstance(size, Sequence) else [size] for name, size in (pad or {}).items()}
    settings: dict[str, object] = {
        "batch_size": count("batch_size", batch_size, bits=32),
        "shuffle": bool(shuffle),
        "seed": count("seed", seed, bits=64),
        "rank": count("rank", rank, bits=32),
        "world_size": count("world_size", world_size, bits=32),
        "drop_last": bool(drop_last),
        "decode": images_of(decode),
        "window": window_of(window),
        "pack": {name: count("pack", size, bits=32) for name, size in (pack or {}).items()},
        "split_long": bool(split_long),
        "numbers": bool(numbers),
        "buffer_size": None if buffer_size is None else str(buffer_size),
        "fill": None if isinstance(fill, Mapping) else fill,
        "fills": dict(fill) if isinstance(fill, Mapping) else {},
        "pad": {name: [count("pad", size, bits=32) for size in sizes] for name, sizes in lengths.items()},
        "truncate": bool(truncate),
    }
    steps, reading = steps_of({**options, "seed": seed if options.get("sample") is not None else None})

    def opened(given: Inputs | Lazy) -> Dataset:
        if not isinstance(given, Lazy):
            return Dataset(paths(given), steps, words(reading))
        if not isinstance(given, Dataset):
            raise UsageError("a loader reads files, not the result of a query", "`tfarrow.write` makes files of it")
        return given._go_on(steps, reading)

    if isinstance(inputs, Mixture):
        return Loader(OpenMixture(tuple(map(opened, inputs.inputs)), inputs.weights), settings)
    return Loader(opened(inputs), settings)
