"""The programs in examples/, and the data that they ship with."""

import collections
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tfarrow

EXAMPLES = Path(__file__).parents[2] / "examples"
TORCH_PYTHON = os.environ.get("TFARROW_TORCH_PYTHON")
needs_torch = pytest.mark.skipif(not TORCH_PYTHON, reason="TFARROW_TORCH_PYTHON is not set")


def run(python, *arguments):
    """What a program prints when it is run in examples/, on one core."""
    env = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run([python, *arguments], cwd=EXAMPLES, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_shipped_data_is_what_the_program_makes(tmp_path):
    run(sys.executable, "make_data.py", tmp_path)
    # An image's bytes depend on the version of its encoder, so they are left out.
    compared = {
        "shapes": "split, label_name, image_width(image), image_height(image)",
        "photos": "file_name, label, image_width(image), image_error(image)",
        "stories": "*",
        "sums": "*",
        "episodes": "episode_id, cardinality(steps), steps[1].language_instruction, steps[1].observation.state",
    }
    assert sorted(os.listdir(tmp_path)) == sorted(compared)
    for name, columns in compared.items():
        made = tfarrow.open(tmp_path / name)
        shipped = tfarrow.open(EXAMPLES / name)
        assert made.schema.equals(shipped.schema, check_metadata=True)
        query = f"SELECT {columns} FROM data"
        made_rows = tfarrow.sql(query, tables={"data": made}, threads=1).to_arrow()
        assert made_rows == tfarrow.sql(query, tables={"data": shipped}, threads=1).to_arrow()


@needs_torch
def test_the_classifier_names_shapes_that_it_has_not_seen():
    printed = run(TORCH_PYTHON, "classify_images.py", "shapes")
    right, seen = map(int, re.search(r"test accuracy: (\d+) of (\d+)", printed).groups())
    # Guessing gets 30 right.
    assert seen == 120 and right >= 100


def entropy_of_bytes(name):
    """The least loss of a model that knows only how often each byte comes in this data set."""
    counts = collections.Counter("".join(tfarrow.read(EXAMPLES / name)["text"].to_pylist()))
    return -sum(count * math.log(count / counts.total()) for count in counts.values()) / counts.total()


@needs_torch
def test_the_language_model_predicts_better_than_the_frequencies_of_bytes():
    printed = run(TORCH_PYTHON, "language_model.py", "stories", "sums")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    baseline = 0.75 * entropy_of_bytes("stories") + 0.25 * entropy_of_bytes("sums")
    assert losses[-1] < 0.65 * baseline


@needs_torch
def test_the_language_model_takes_a_packed_row_as_it_would_each_prefix_alone():
    check = """if True:
        import torch, tfarrow
        from language_model import Model, next_token_loss

        loader = tfarrow.loader("sums", columns=["tokens"], pack={"tokens": 64}, batch_size=3, limit=20)
        batch = {name: torch.from_numpy(array) for name, array in next(iter(loader)).items()}
        tokens, segments = batch["tokens"], batch["tokens_segment"]
        assert segments.min() == 0 and segments.max() > 1
        torch.manual_seed(0)
        model = Model()
        packed = next_token_loss(model(tokens, segments, batch["tokens_position"]), tokens, segments)

        losses = []
        for row, numbers in zip(tokens, segments):
            for number in range(1, numbers.max() + 1):
                document = row[numbers == number]
                for end in range(1, len(document)):
                    logits = model(document[None, :end], torch.ones(1, end), torch.arange(end)[None])
                    losses.append(-logits[0, -1].log_softmax(0)[document[end]])
        torch.testing.assert_close(packed, torch.stack(losses).mean())"""
    run(TORCH_PYTHON, "-c", check)
