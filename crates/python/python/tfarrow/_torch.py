"""What a loader needs to know of the PyTorch around it. Nothing here imports PyTorch."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

_LIGHTNING_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")
_LIGHTNING_FETCHERS = ("lightning.pytorch.loops.fetchers", "pytorch_lightning.loops.fetchers")
_LIGHTNING_FIT_LOOP = ("lightning.pytorch.loops.fit_loop", "pytorch_lightning.loops.fit_loop")


def worker_info() -> Any:
    """PyTorch's `WorkerInfo` in a worker of a DataLoader, and otherwise None."""
    data = sys.modules.get("torch.utils.data")
    return data and data.get_worker_info()


class Callers(NamedTuple):
    """Facts that decide a pass, and that trainers have no way to tell a data set."""

    # While a StatefulDataLoader restores a state: whether the restored iterator, whose workers have read ahead, will be
    # dropped for another. torchdata does that if the saved pass had run out. If not, that iterator is the next pass.
    is_restored_pass_finished: bool | None = None
    # Then also: how many batches it takes and drops, to get from its last snapshot to where the state was saved.
    replayed_batches: int = 0
    # While Lightning fetches batches for `fit`: its epoch. It loads no loader's state from the end of an epoch.
    lightning_epoch: int | None = None
    # While Lightning restores a state: whether its own epoch was over, as `limit_train_batches` makes it early.
    is_lightning_epoch_over: bool = False
    # While Lightning saves a checkpoint within an epoch: how many batches of it were used.
    lightning_saved_batches: int = 0
    # Whether Accelerate shares the batches out among several processes.
    is_shared_by_accelerate: bool = False


def callers() -> Callers:
    """Reads them from the call stack, which a forked worker inherits."""
    is_finished = None
    replayed = 0
    epoch = None
    is_epoch_over = False
    is_fetching = False
    saved_batches = 0
    is_shared = False
    for module, frame in _stack():
        # These are other programs' internals, and what a release lacks is simply not known.
        with contextlib.suppress(KeyError, AttributeError):
            if module.startswith("torchdata.") and frame.f_code.co_name == "__init__":
                state = frame.f_locals.get("next_iter_state")
                if isinstance(state, dict):
                    is_finished = state.get("_iterator_finished")
                    replayed = state.get("_steps_since_snapshot", 0)
            elif module == "accelerate.data_loader":
                is_shared = is_shared or _processes_of(frame.f_locals["self"]) > 1
            elif module in _LIGHTNING_FETCHERS:
                is_fetching = True
            elif module in _LIGHTNING_FIT_LOOP:
                loop = frame.f_locals["self"]
                if is_fetching:
                    # This is the epoch that samplers are told. `Trainer.current_epoch` lags behind it after a resume.
                    epoch = loop.epoch_progress.current.processed
                batches = loop.epoch_loop.batch_progress
                if frame.f_code.co_name == "on_save_checkpoint" and not batches.is_last_batch:
                    saved_batches = batches.current.ready
                if frame.f_code.co_name == "setup_data":
                    is_epoch_over = batches.is_last_batch or batches.current.ready == 0
                    # From a checkpoint of the validation after an epoch's last batch, Lightning first ends that
                    # epoch, and then makes another iterator.
                    if is_finished is False and batches.is_last_batch:
                        is_finished = batches.total.completed == batches.total.processed
    return Callers(is_finished, replayed, epoch, is_epoch_over, saved_batches, is_shared)


def _stack() -> Iterator[tuple[str, FrameType]]:
    """The frames from here outwards, each with the name of its module."""
    frame = inspect.currentframe()
    while frame:
        yield frame.f_globals.get("__name__") or "", frame
        frame = frame.f_back


def is_measured_by_lightning() -> bool:
    """Whether it is Lightning that asks for a loader's length, by itself or through a DataLoader."""
    packages = (module.partition(".")[0] for module, _ in _stack())
    caller = next((package for package in packages if package not in ("tfarrow", "torch", "torchdata")), None)
    return caller in _LIGHTNING_PACKAGES


def _processes_of(wrapper: Any) -> int:
    """Among how many processes one of Accelerate's wrappers shares what it reads."""
    if type(wrapper).__name__ == "DataLoaderDispatcher":
        return int(wrapper.state.num_processes)
    return int(wrapper.num_processes) if type(wrapper).__name__ == "IterableDatasetShard" else 1


def align_lightning() -> None:
    """While Lightning sets up a resumed `fit`, corrects its counters for a checkpoint that it wrote after an epoch.

    It counts an epoch as finished even if `max_steps`, `max_time` or a callback cut it short, and would never ask for
    the rest. Under `max_steps` it also carries a whole epoch's count of batches into the next, which then ends at once.
    And once it has resumed from an epoch's last batch, it counts one epoch too few as begun in its later checkpoints.
    """
    for module, frame in _stack():
        if module not in _LIGHTNING_FIT_LOOP or frame.f_code.co_name != "setup_data":
            continue
        with contextlib.suppress(KeyError, AttributeError):
            loop = frame.f_locals["self"]
            epochs = loop.epoch_progress
            batches = loop.epoch_loop.batch_progress
            # A later setup, which reloads the loaders, has a fetcher already.
            if not (loop.is_resuming and loop._data_fetcher is None):
                return
            if epochs.current.processed > epochs.current.ready:
                for count in (epochs.current, epochs.total):
                    count.ready = count.started = count.processed
                # Lightning works out again where in the run it is.
                loop.restarting = loop.restarting
            is_after_epoch = epochs.current.processed == epochs.current.ready and batches.current.ready > 0
            if not is_after_epoch:
                return
            if _is_within_epoch(loop):
                for count in (epochs.current, epochs.total):
                    count.ready += 1
                    count.started += 1
                loop.restarting = True
            elif batches.is_last_batch:
                batches.reset_on_run()
            elif loop._combined_loader_states_to_load:
                for count in (epochs.current, epochs.total):
                    count.processed -= 1
                    count.completed = count.processed
                # Lightning now takes it for a checkpoint from within the epoch, and loads the loaders' states.
                loop.restarting = True


def _is_within_epoch(loop: Any) -> bool:
    """Whether Lightning has written its checkpoint at the end of a training batch, or in the validation after one."""
    batches = loop.epoch_loop.batch_progress
    # A batch counts as stepped only after its validation. Under manual optimization every batch does, however many
    # steps it makes.
    is_automatic = loop.trainer.lightning_module.automatic_optimization
    stepping_batches = loop.epoch_loop.global_step if is_automatic else batches.total.processed
    # That count stays behind for good if a resumed run leaves out the validation, so the epochs have to agree.
    epochs = loop.epoch_progress.current
    is_at_epoch_end = epochs.completed < epochs.processed
    is_in_validation = loop.epoch_loop._batches_that_stepped < stepping_batches and not is_at_epoch_end
    return bool(batches.current.completed < batches.current.ready or is_in_validation)


def stateful_loader_around(dataset: object) -> Any:
    """The StatefulDataLoader that is being made for `dataset`, if one is."""
    for module, frame in _stack():
        is_constructor = module.startswith("torchdata.") and frame.f_code.co_name == "__init__"
        if is_constructor and frame.f_locals.get("dataset") is dataset:
            return frame.f_locals.get("self")
    return None


class HeldStates(NamedTuple):
    """What a StatefulDataLoader has loaded, and gives its data set only at the next pass."""

    # The data set's own state, or one for each worker.
    states: list[Mapping[str, Any]]
    # Whether the workers' pass had run out. Their states may be older, with `snapshot_every_n_steps`.
    have_workers_ended: bool = False
    # How many batches were handed out after those states.
    later_batches: int = 0


def held_states(stateful_loader: Any) -> HeldStates | None:
    state = getattr(stateful_loader, "next_iter_state", None)
    if not state:
        return None
    if "_snapshot" not in state:
        return HeldStates([state["dataset_state"]])
    workers = state["_snapshot"]["_worker_snapshots"].values()
    states = [worker["dataset_state"] for worker in workers]
    return HeldStates(states, state["_iterator_finished"], state["_steps_since_snapshot"])
