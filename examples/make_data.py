"""Makes the small data sets that the examples and the guide use. It needs NumPy and Pillow.

    python examples/make_data.py examples

shapes/     a TFDS folder of JPEGs in many sizes, each with the class of the shape on it
photos/     a few such JPEGs as files, in a folder for each class; two of them are broken
stories/    little stories, as text and as tokens, which are the text's bytes
sums/       lines of arithmetic, with the same columns
episodes/   a TFDS folder in the manner of RLDS: a dot goes to a target, seen by two cameras
"""

import argparse
import colorsys
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tfarrow
from numpy.random import Generator
from PIL import Image, ImageDraw

Row = dict[str, Any]
Colour = tuple[int, int, int]

# Pillow draws with hard edges, so a picture is drawn this many times too large and then reduced.
OVERSAMPLING = 4

# For each shape, how far its corners are from its centre. They are spread evenly around it.
SHAPES = {"circle": [1.0] * 60, "square": [1.15] * 4, "star": [1.25, 0.5] * 5, "triangle": [1.25] * 3}

TARGETS = {"red": (224, 82, 82), "green": (70, 170, 105), "blue": (70, 125, 220)}
TABLE_PIXELS = 256
CAMERA_SIZE = (48, 48)


def choose(random: Generator, words: Sequence[str]) -> str:
    return words[int(random.integers(len(words)))]


def colour(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def encoded(image: Image.Image, file_format: str) -> bytes:
    file = io.BytesIO()
    image.save(file, file_format, optimize=True)
    return file.getvalue()


def draw_shape(random: Generator, shape: str) -> Image.Image:
    """A light shape on a dark gradient. The colours say nothing about the shape."""
    width, height = OVERSAMPLING * random.integers(48, 73, size=2)
    hue = random.random()
    top = colour(hue, random.uniform(0.5, 0.8), random.uniform(0.25, 0.45))
    bottom = colour(hue + random.uniform(-0.15, 0.15), random.uniform(0.5, 0.8), random.uniform(0.4, 0.65))
    column = np.linspace(top, bottom, height).astype(np.uint8)
    image = Image.fromarray(np.repeat(column[:, None], width, axis=1))

    radii = np.array(SHAPES[shape]) * min(width, height) * random.uniform(0.25, 0.33)
    # Upright, a shape stands on the side between its first two corners.
    angles = np.pi / 2 + 2 * np.pi * (np.arange(len(radii)) - 0.5) / len(radii)
    angles += random.uniform(-0.3, 0.3)
    xs = width * random.uniform(0.42, 0.58) + radii * np.cos(angles)
    ys = height * random.uniform(0.42, 0.58) + radii * np.sin(angles)
    fill = colour(hue + random.uniform(0.25, 0.75), random.uniform(0.2, 0.55), 1.0)
    ImageDraw.Draw(image).polygon(list(zip(xs, ys, strict=True)), fill=fill)
    return image.reduce(OVERSAMPLING)


def shapes(random: Generator) -> Iterator[Row]:
    for split, each in {"train": 120, "test": 30}.items():
        for shape in random.permutation(list(SHAPES) * each).tolist():
            yield {"split": split, "image": encoded(draw_shape(random, shape), "JPEG"), "shape": shape}


def write_photos(random: Generator, folder: Path) -> None:
    for shape in SHAPES:
        (folder / shape).mkdir(parents=True, exist_ok=True)
        for number in range(6):
            (folder / shape / f"{number}.jpg").write_bytes(encoded(draw_shape(random, shape), "JPEG"))
    # Two downloads went wrong: one stopped early, and one saved an error page.
    cut = folder / "square/4.jpg"
    cut.write_bytes(cut.read_bytes()[:-200])
    (folder / "star/1.jpg").write_text("<html><body>404 Not Found</body></html>\n")


def story(random: Generator) -> str:
    name = choose(random, ["Ada", "Bo", "Cleo", "Finn", "Ines", "Kofi", "Mei", "Omar"])
    animal = choose(random, ["fox", "hen", "mole", "goat", "crow", "frog"])
    thing = choose(random, ["key", "drum", "map", "kite", "pear", "lamp"])
    place = choose(random, ["river", "mill", "hill", "market", "bridge"])
    mood = choose(random, ["shy", "proud", "sleepy", "kind"])
    events = [
        f"The {animal} had lost a {thing}.",
        f"They looked all over the {place}.",
        "It began to rain.",
        f"At last {name} found a {thing}.",
        f"The {animal} sang a song.",
    ]
    told = [event for event in events if random.random() < 0.5]
    ending = choose(random, [f"Then {name} went home.", "They were friends ever after."])
    return " ".join([f"{name} met a {mood} {animal} by the {place}.", *told, ending])


def sum_line(random: Generator) -> str:
    terms = random.integers(1, 20, size=random.integers(2, 8))
    return f"{' + '.join(map(str, terms))} = {terms.sum()}"


def document(text: str) -> Row:
    return {"text": text, "tokens": list(text.encode())}


def draw_table(targets: dict[str, np.ndarray], dot: np.ndarray) -> Image.Image:
    """The table from above. Places on it go from 0 to 1."""
    image = Image.new("RGB", (TABLE_PIXELS, TABLE_PIXELS), (240, 235, 224))
    draw = ImageDraw.Draw(image)
    for name, place in targets.items():
        draw.circle(tuple(place * TABLE_PIXELS), 26, fill=TARGETS[name])
    draw.circle(tuple(dot * TABLE_PIXELS), 13, fill=(40, 44, 56))
    return image


def observe(targets: dict[str, np.ndarray], dot: np.ndarray) -> Row:
    """One camera sees the whole table, and the other moves with the dot."""
    table = draw_table(targets, dot)
    x, y = dot * TABLE_PIXELS
    reach = TABLE_PIXELS / 5
    nearby = table.crop((x - reach, y - reach, x + reach, y + reach))
    return {
        "image": encoded(table.resize(CAMERA_SIZE, Image.Resampling.BOX), "PNG"),
        "wrist_image": encoded(nearby.resize(CAMERA_SIZE, Image.Resampling.BOX), "PNG"),
        "state": dot.astype(np.float32),
    }


def episode(random: Generator, number: int) -> Row:
    """The dot starts near the table's lower edge, and the targets lie in a row further up."""
    names = random.permutation(list(TARGETS)).tolist()
    targets = {name: np.array([0.25 * at, random.uniform(0.22, 0.45)]) for at, name in enumerate(names, 1)}
    goal = choose(random, names)
    dot = random.uniform([0.25, 0.65], [0.75, 0.75])
    speed = random.uniform(0.025, 0.05)
    steps: list[Row] = []
    has_arrived = False
    while not has_arrived:
        way = targets[goal] - dot
        distance = float(np.linalg.norm(way))
        has_arrived = distance < 0.03
        action = np.zeros(2) if has_arrived else way * min(speed / distance, 0.6) + random.normal(0, 0.006, size=2)
        step = {
            "observation": observe(targets, dot),
            "action": action.astype(np.float32),
            "reward": np.float32(has_arrived),
            "is_first": not steps,
            "is_last": has_arrived,
            "is_terminal": has_arrived,
            "language_instruction": f"move to the {goal} target",
        }
        steps.append(step)
        dot = dot + action
    return {"episode_id": number, "steps": steps}


def make(folder: Path) -> None:
    # Each data set has a generator of its own, so that a change to one leaves the others as they are.
    tfds: dict[str, Any] = {"format": "tfds", "container": "tfrecord", "overwrite": True}

    drawn = pa.Table.from_pylist(list(shapes(np.random.default_rng(1))))
    query = "SELECT split, image, class_label(shape, $names) AS label FROM drawn"
    tfarrow.sql(query, tables={"drawn": drawn}, params={"names": list(SHAPES)}).write(f"{folder}/shapes/", **tfds)

    random = np.random.default_rng(2)
    tfarrow.write([document(story(random)) for _ in range(400)], folder / "stories/train.tfrecord", overwrite=True)

    random = np.random.default_rng(3)
    tfarrow.write([document(sum_line(random)) for _ in range(1000)], folder / "sums/train.tfrecord", overwrite=True)

    random = np.random.default_rng(4)
    tfarrow.write([episode(random, number) for number in range(12)], f"{folder}/episodes/", **tfds)

    write_photos(np.random.default_rng(5), folder / "photos")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    make(parser.parse_args().folder)
