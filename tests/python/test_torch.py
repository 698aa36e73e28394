"""The loader and `rows()` in PyTorch. TFARROW_TORCH_PYTHON names a Python that has it, and this package."""

import os
import subprocess
from pathlib import Path

import pytest
from launch import free_port
from stores import rows

REPOSITORY = Path(__file__).parents[2]
PYTHON = os.environ.get("TFARROW_TORCH_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="TFARROW_TORCH_PYTHON is not set")


def train(checkpoint, *options, ranks=2):
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    command = [PYTHON, "examples/train.py", "examples/reviews", checkpoint, *options]

    def start(rank):
        env = os.environ | meeting | {"RANK": str(rank), "WORLD_SIZE": str(ranks), "OMP_NUM_THREADS": "1"}
        return subprocess.Popen(command, cwd=REPOSITORY, env=env, stdout=subprocess.PIPE, text=True)

    processes = [start(rank) for rank in range(ranks)]
    try:
        printed = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * ranks
    return printed[0].splitlines()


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


def test_data_loaders(tmp_path):
    (tmp_path / "plain").write_bytes(rows(range(103)))
    subprocess.run([PYTHON, Path(__file__).with_name("in_torch.py")], cwd=tmp_path, check=True, timeout=600)
