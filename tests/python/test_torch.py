"""The loader and `rows()` in PyTorch. TFARROW_TORCH_PYTHON names a Python that has it, and this package."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import tfarrow
from launch import free_port
from stores import rows

REPOSITORY = Path(__file__).parents[2]
PYTHON = os.environ.get("TFARROW_TORCH_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="TFARROW_TORCH_PYTHON is not set")


def run_ranks(arguments, folder, ranks=2):
    """The lines that each process prints, when they are started as torchrun does it."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    sizes = {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks), "OMP_NUM_THREADS": "1"}

    def start(rank):
        env = os.environ | meeting | sizes | {"RANK": str(rank), "LOCAL_RANK": str(rank), "ACCELERATE_USE_CPU": "1"}
        return subprocess.Popen([PYTHON, *arguments], cwd=folder, env=env, stdout=subprocess.PIPE, text=True)

    processes = [start(rank) for rank in range(ranks)]
    try:
        printed = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * ranks
    return [text.splitlines() for text in printed]


def train(checkpoint, *options):
    return run_ranks(["examples/train.py", "examples/reviews", checkpoint, *options], REPOSITORY)[0]


def test_two_processes_that_are_stopped_and_resumed_end_with_the_same_weights(tmp_path):
    whole = train(tmp_path / "whole.pt")
    # An epoch has ten steps, so the second stop is between two epochs.
    parts = [train(tmp_path / "parts.pt", *options) for options in (["--steps", "7"], ["--steps", "13"], [])]
    assert len(whole) == 30 and [len(part) for part in parts] == [7, 13, 10] and sum(parts, []) == whole
    compare = """if True:
        import torch
        a, b = (torch.load(name)["model"] for name in ("whole.pt", "parts.pt"))
        assert len(a) == 3 and all(torch.equal(a[name], b[name]) for name in a)"""
    subprocess.run([PYTHON, "-c", compare], cwd=tmp_path, check=True)


# Checks share a process where they can, since PyTorch is slow to import.
CHECKS = {
    "DataLoader": [
        "a_data_loader_resumes_at_any_batch",
        "each_pass_of_a_data_loader_is_the_next_epoch",
        "late_workers_keep_to_their_own_pass",
        "a_data_set_may_repeat_the_loader_or_set_its_epoch",
        "arrays_and_rows_suit_pytorch",
    ],
    "StatefulDataLoader": [
        "a_stateful_data_loader_resumes_at_any_batch",
        "a_stateful_data_loader_goes_on_between_epochs",
        "the_epoch_is_known_once_a_stateful_data_loader_has_a_state",
        "earlier_states_of_workers_go_on",
    ],
    "Lightning": [
        "lightning_resumes_at_any_batch",
        "lightning_resumes_from_a_validation_within_an_epoch",
        "lightning_goes_on_after_max_steps",
        "lightning_resumes_a_mixture",
        "lightning_resumes_a_run_that_was_resumed_at_the_end_of_an_epoch",
        "lightning_resumes_twice_under_manual_optimization",
    ],
}


@pytest.mark.parametrize("trainer", CHECKS)
def test_a_run_that_is_stopped_has_the_batches_of_one_that_never_was(tmp_path, trainer):
    (tmp_path / "plain").write_bytes(rows(range(103)))
    script = Path(__file__).with_name("in_torch.py")
    subprocess.run([PYTHON, script, *CHECKS[trainer]], cwd=tmp_path, check=True, timeout=600)


def test_accelerate_never_shares_out_a_ranks_rows_again(tmp_path):
    (tmp_path / "plain").write_bytes(rows(range(24)))
    script = """if True:
        import accelerate, tfarrow
        from torch.utils.data import DataLoader
        accelerator = accelerate.Accelerator()
        whole = tfarrow.loader("plain", batch_size=4)
        own = tfarrow.loader("plain", batch_size=4, rank=accelerator.process_index, world_size=2)
        for batches in (own, DataLoader(whole, batch_size=None), DataLoader(own, batch_size=None)):
            try:
                print(*(id for batch in accelerator.prepare(batches) for id in batch["id"].tolist()))
            except tfarrow.UsageError as error:
                print(error.hint)"""
    bare, shared, twice = zip(*run_ranks(["-c", script], tmp_path), strict=True)
    for lines in (bare, shared):
        assert sorted(map(int, " ".join(lines).split())) == list(range(24))
    assert all("out of `accelerator.prepare`" in line for line in twice)


# What the examples of docs/reference/training.md leave to the reader.
# Each prints its batches, and ends after STOP of them.
STEP = """
import itertools, os, torch, tfarrow
steps = itertools.count(1)
def must_stop(batch):
    print("batch", batch["id"].tolist(), flush=True)
    assert isinstance(batch["id"], torch.Tensor)
    return next(steps) == STOP
"""
SURROUNDINGS = {
    "Lightning": """
import functools, lightning
class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def training_step(self, batch, _):
        self.is_last = must_stop(batch)
        return self.weight.sum()
    def on_train_batch_end(self, *_):
        if self.is_last:
            self.trainer.save_checkpoint("checkpoints/last.ckpt")
            os._exit(0)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)
model = Model()
lightning.Trainer = functools.partial(
    lightning.Trainer, accelerator="cpu", devices=2, logger=False, enable_progress_bar=False
)
""",
    "Accelerate": """
model = torch.nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
def train_step(batch):
    if must_stop(batch):
        # A real step waits for all ranks. Without that, a slow one would find this checkpoint as it starts.
        accelerator.wait_for_everyone()
        accelerator.save_state("checkpoint")
        accelerator.wait_for_everyone()
        os._exit(0)
""",
}


@pytest.mark.parametrize("trainer", SURROUNDINGS)
def test_the_examples_of_the_docs_resume_on_two_ranks(tmp_path, trainer):
    (tmp_path / "train-0").write_bytes(rows(range(1100)))
    page = (REPOSITORY / "docs/reference/training.md").read_text()
    example = re.search(f"## {trainer}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
    seen = [[], []]
    for stop in (4, None):
        (tmp_path / "example.py").write_text(f"STOP = {stop}{STEP}{SURROUNDINGS[trainer]}{example}")
        for rank, lines in enumerate(run_ranks(["example.py"], tmp_path)):
            seen[rank] += [line for line in lines if line.startswith("batch ")]
    for rank in range(2):
        loader = tfarrow.loader(tmp_path / "train-0", batch_size=256, shuffle=True, rank=rank, world_size=2)
        assert seen[rank] == [f"batch {batch['id'].tolist()}" for _ in range(10) for batch in loader]
