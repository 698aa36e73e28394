"""The pixels that a loader decodes, held to Pillow's. All seeds are fixed."""

import io
import itertools
import json
import math
import pickle
import random
import re
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.stats
import tfarrow
from PIL import Image as Pillow
from tfarrow import Image, Window

# The most that a value differs from Pillow's, as the reference says.
LOSSLESS, LOSSY = 2, 4


def photo(height=37, width=53, seed=0):
    """Smooth colours with some noise."""
    rng = np.random.default_rng(seed)
    coarse = Pillow.fromarray(rng.integers(0, 256, (5, 6, 3), "u1")).resize((width, height), Pillow.BICUBIC)
    return Pillow.fromarray((coarse + rng.normal(0, 8, (height, width, 3))).clip(0, 255).astype("u1"))


def saved(picture, format="PNG", **options):
    out = io.BytesIO()
    picture.save(out, format, **options)
    return out.getvalue()


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(width, height, rows, depth=8, colour=2, interlaced=False, before=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + before + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def scanlines(values):
    return b"".join(b"\0" + row.tobytes() for row in values if row.size)


def interlaced(values, **options):
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = b"".join(scanlines(values[top::down, left::across]) for top, left, down, across in passes)
    return png(values.shape[1], values.shape[0], rows, interlaced=True, **options)


def with_alpha(picture):
    picture = picture.copy()
    picture.putalpha(photo(seed=9).convert("L"))
    return picture


def as_ycck(cmyk):
    """The same scans, which Adobe's segment now says are YCCK."""
    at = cmyk.index(b"Adobe") + 11
    return cmyk[:at] + b"\2" + cmyk[at + 1 :]


def turned():
    exif = Pillow.Exif()
    exif[0x0112] = 6
    return exif


PHOTO = photo()
JPEG = saved(PHOTO, "JPEG")
DEEP = np.random.default_rng(1).integers(0, 2**16, (37, 53, 3)).astype(">u2")
KINDS = {
    "jpeg 4:2:0": JPEG,
    "jpeg 4:2:2": saved(PHOTO, "JPEG", subsampling=1),
    "jpeg 4:4:4": saved(PHOTO, "JPEG", subsampling=0, quality=95),
    "jpeg grey": saved(PHOTO.convert("L"), "JPEG"),
    "jpeg progressive": saved(PHOTO, "JPEG", progressive=True),
    "jpeg progressive restarts": saved(PHOTO, "JPEG", progressive=True, restart_marker_blocks=2),
    "jpeg progressive filling": saved(PHOTO, "JPEG", progressive=True)[:-2] + b"\xff\xff\xff\xd9",
    "jpeg progressive grey": saved(PHOTO.convert("L"), "JPEG", progressive=True),
    "jpeg cmyk": saved(Pillow.merge("CMYK", with_alpha(PHOTO).split()), "JPEG"),
    "jpeg ycck": as_ycck(saved(Pillow.merge("CMYK", with_alpha(PHOTO).split()), "JPEG")),
    "jpeg rgb": saved(PHOTO, "JPEG", keep_rgb=True),
    "jpeg restarts": saved(PHOTO, "JPEG", restart_marker_blocks=3),
    "jpeg orientation": saved(PHOTO, "JPEG", exif=turned()),
    "jpeg stray bytes": JPEG.replace(b"\xff\xdb", b"stray\0\xff\xff\xdb", 1)[:-2] + b"\0\0\0\xff\xd9",
    "jpeg trailer": JPEG + b"more" + JPEG[:300],
    "png": saved(PHOTO),
    "png grey": saved(PHOTO.convert("L")),
    "png 1 bit": saved(PHOTO.convert("1")),
    "png palette": saved(PHOTO.quantize(200), transparency=3),
    "png small palette": saved(PHOTO.quantize(11), bits=4),
    "png suggested palette": png(53, 37, scanlines(np.asarray(PHOTO)), before=chunk(b"PLTE", bytes(range(6)))),
    "png alpha": saved(with_alpha(PHOTO)),
    "png grey alpha": saved(with_alpha(PHOTO.convert("L"))),
    "png 16 bits": png(53, 37, scanlines(DEEP), depth=16),
    "png interlaced": interlaced(np.asarray(PHOTO)),
    "png animated": saved(PHOTO, save_all=True, append_images=[photo(seed=1)]),
    "webp lossless": saved(PHOTO, "WEBP", lossless=True),
    "webp lossless alpha": saved(with_alpha(PHOTO), "WEBP", lossless=True),
    "webp lossy": saved(PHOTO, "WEBP"),
    "webp lossy alpha": saved(with_alpha(PHOTO), "WEBP"),
    "webp animated": saved(PHOTO, "WEBP", lossless=True, save_all=True, append_images=[photo(seed=1)]),
}


def pillow(file, size, box=None, mode="RGB"):
    picture = Pillow.open(io.BytesIO(file)).convert("RGB").convert(mode)
    return np.asarray(picture.crop(box).resize(size[::-1], Pillow.BILINEAR)).reshape(*size, -1)


def distance(found, wanted):
    assert found.shape == wanted.shape and found.dtype == np.uint8
    return np.abs(found.astype(int) - wanted).max()


def coordinates(height, width):
    """An image whose pixels tell where they are."""
    rows, columns = np.indices((height, width), "u1")
    return saved(Pillow.fromarray(np.dstack([columns, rows, rows * 0])))


def box_of(pixels):
    """The left, top, right and bottom of an enlarged crop of `coordinates`, and whether it is flipped."""
    (first, top, _), (last, bottom, _) = pixels[0, 0].tolist(), pixels[-1, -1].tolist()
    return (min(first, last), top, max(first, last) + 1, bottom + 1), first > last


@pytest.fixture
def stored(tmp_path):
    numbers = itertools.count()

    def write(suffix="tfrecord", **columns):
        path = tmp_path / f"{next(numbers)}.{suffix}"
        table = pa.table(columns)
        if suffix == "arrow":
            with pa.ipc.new_file(path, table.schema) as writer:
                writer.write_table(table)
        else:
            tfarrow.write(table, path)
        return path

    return write


def everything(path, decode, **options):
    (batch,) = tfarrow.loader(path, batch_size=10_000, decode=decode, **options)
    return batch


def tolerance(kind):
    return LOSSY if "jpeg" in kind or "lossy" in kind else LOSSLESS


@pytest.mark.parametrize("size", [(37, 53), (9, 14), (50, 70), (60, 11), (1, 1)])
def test_every_kind_of_file_gives_pillows_pixels(stored, size):
    found = everything(stored(image=list(KINDS.values())), {"image": Image(size)})["image"]
    distances = {kind: distance(pixels, pillow(KINDS[kind], size)) for kind, pixels in zip(KINDS, found, strict=True)}
    assert {kind: far for kind, far in distances.items() if far > tolerance(kind)} == {}


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_tiny_and_thin_images_decode(stored, format):
    sizes = [(1, 1), (1, 40), (40, 1), (8, 8), (16, 16), (17, 33), (32, 48), (1, 16_383)]
    files = [saved(photo(*size).convert(mode), format) for size in sizes for mode in ("RGB", "L")]
    found = everything(stored(image=files), {"image": Image((6, 5))})["image"]
    assert max(distance(pixels, pillow(file, (6, 5))) for file, pixels in zip(files, found, strict=True)) <= LOSSY


def test_sixteen_bits_of_grey_are_scaled_not_clipped(stored):
    file = png(53, 37, scanlines(DEEP[..., 0]), depth=16, colour=0)
    (found,) = everything(stored(image=[file]), {"image": Image((37, 53), grey=True)})["image"]
    assert distance(found, DEEP[..., :1] / 257) < 1


@pytest.mark.parametrize(("grey", "channels_first"), [(True, False), (False, True), (True, True)])
def test_grey_and_channels_first(stored, grey, channels_first):
    files = [KINDS["png"], KINDS["png grey"]]
    found = everything(stored(image=files), {"image": Image((9, 14), grey=grey, channels_first=channels_first)})
    wanted = np.stack([pillow(file, (9, 14), mode="L" if grey else "RGB") for file in files])
    assert distance(found["image"], wanted.transpose(0, 3, 1, 2) if channels_first else wanted) <= LOSSLESS
    assert found["image"].flags.c_contiguous and found["image"].flags.writeable


@pytest.mark.parametrize(
    ("source", "size", "fraction", "box"),
    [
        ((40, 60), (10, 10), 1, (10, 0, 50, 40)),
        ((60, 40), (10, 20), 1, (0, 20, 40, 40)),
        ((64, 96), (14, 14), 224 / 256, (20, 4, 76, 60)),
    ],
)
def test_a_centred_crop_keeps_the_aspect(stored, source, size, fraction, box):
    file = saved(photo(*source), "JPEG")
    (found,) = everything(stored(image=[file]), {"image": Image(size, crop="center", fraction=fraction)})["image"]
    assert distance(found, pillow(file, size, box)) <= LOSSY


def test_a_random_crop_is_pillows_crop_and_all_columns_share_it(stored):
    kinds = list(KINDS) * 3
    path = stored(image=[KINDS[kind] for kind in kinds], place=[coordinates(37, 53)] * len(kinds))
    decode = {"image": Image((20, 24), crop="random", flip=True), "place": Image((37, 53), crop="random", flip=True)}
    batch = everything(path, decode)
    for kind, pixels, place in zip(kinds, batch["image"], batch["place"], strict=True):
        box, is_flipped = box_of(place)
        wanted = pillow(KINDS[kind], (20, 24), box)
        assert distance(pixels, wanted[:, ::-1] if is_flipped else wanted) <= tolerance(kind), kind


def torchvision_box(rng, height, width, area, aspect):
    """By the rule of `RandomResizedCrop`."""
    for _ in range(10):
        pixels = height * width * rng.uniform(*area)
        ratio = math.exp(rng.uniform(*map(math.log, aspect)))
        across, down = round(math.sqrt(pixels * ratio)), round(math.sqrt(pixels / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = rng.randint(0, width - across), rng.randint(0, height - down)
            return left, top, left + across, top + down
    raise AssertionError("these ranges seldom need the fallback")


@pytest.mark.parametrize("ranges", [{}, {"area": (0.2, 0.4), "aspect": (0.5, 3)}])
def test_random_crops_have_torchvisions_distribution(stored, ranges):
    image = Image((20, 26), crop="random", flip=True, **ranges)
    found = everything(stored(image=[coordinates(20, 26)] * 1500), {"image": image})["image"]
    boxes, flips = zip(*map(box_of, found), strict=True)
    rng = random.Random(0)
    area, aspect = ranges.get("area", (0.08, 1)), ranges.get("aspect", (3 / 4, 4 / 3))
    wanted = [torchvision_box(rng, 20, 26, area, aspect) for _ in range(10_000)]

    def measures(boxes):
        left, top, right, bottom = np.transpose(boxes)
        return left, top, right, bottom, (right - left) * (bottom - top), (right - left) / (bottom - top)

    for ours, theirs in zip(measures(boxes), measures(wanted), strict=True):
        assert scipy.stats.ks_2samp(ours, theirs, method="asymp").pvalue > 0.001
    assert scipy.stats.binomtest(sum(flips), len(flips)).pvalue > 0.001
    assert scipy.stats.pearsonr(flips, measures(boxes)[4]).pvalue > 0.001


def test_a_crop_that_never_fits_is_centred_with_the_nearest_aspect(stored):
    path = stored(image=[coordinates(6, 60), coordinates(60, 6)])
    found = everything(path, {"image": Image((8, 8), crop="random", area=(0.9, 1))})["image"]
    assert [box_of(pixels)[0] for pixels in found] == [(26, 0, 34, 6), (0, 26, 6, 34)]


@pytest.mark.parametrize("suffix", ["tfrecord", "tfrecord.gz"])
def test_pixels_follow_from_the_seed_the_epoch_and_the_sample(stored, suffix):
    path = stored(suffix, id=range(12), image=[saved(photo(16, 20), "JPEG")] * 12)

    def loader(batch_size=3, shuffle=True, size=(6, 6), **options):
        decode = {"image": Image(size, crop="random", flip=True)}
        return tfarrow.loader(path, batch_size=batch_size, shuffle=shuffle, decode=decode, **options)

    def pixels(*runs):
        batches = itertools.chain(*runs)
        return {id: image.tobytes() for batch in batches for id, image in zip(batch["id"], batch["image"], strict=True)}

    whole = loader()
    first, second = pixels(whole), pixels(whole)
    assert len({*first.values(), *second.values(), *pixels(loader(seed=1)).values()}) > 30
    assert pixels(loader(threads=1)) == pixels(loader(12, shuffle=False, threads=5)) == first
    assert pixels(*(loader(2, rank=rank, world_size=3) for rank in range(3))) == first
    assert pixels(pickle.loads(pickle.dumps(loader()))) == first
    for steps in range(1, 4):
        stopped, resumed = loader(), loader(threads=1)
        before = list(itertools.islice(stopped, steps))
        state = json.loads(json.dumps(stopped.state_dict()))
        resumed.load_state_dict(state)
        assert pixels(before, resumed) == first and pixels(resumed) == second
    larger = loader(size=(8, 8))
    larger.load_state_dict(state)
    assert [batch["image"].shape for batch in larger] == [(3, 8, 8, 3)]


CLASSES = np.random.default_rng(2).integers(0, 256, (36, 52), "u1")
COLOURS = np.dstack([CLASSES, CLASSES[::-1], CLASSES[:, ::-1]])
PALETTE = random.Random(0).randbytes(768)


def indexed(values, **options):
    picture = Pillow.fromarray(values)
    picture.putpalette(PALETTE)
    return saved(picture, **options)


def few_bits(values, depth):
    bits = np.unpackbits(values[..., None], axis=2)[..., -depth:].reshape(len(values), -1)
    return png(52, 36, scanlines(np.packbits(bits, axis=1)), depth, colour=0)


def deep(*channels, colour):
    return png(52, 36, scanlines(np.dstack(channels).astype(">u2")), 16, colour)


OPAQUE = np.full(CLASSES.shape, 2**16 - 1)
# Each file with the numbers that it was made of.
MASKS = {
    "grey": (saved(Pillow.fromarray(CLASSES)), CLASSES),
    "grey alpha": (saved(Pillow.fromarray(COLOURS[..., :2])), CLASSES),
    "palette": (indexed(CLASSES, transparency=3), CLASSES),
    "palette interlaced": (interlaced(CLASSES, colour=3, before=chunk(b"PLTE", PALETTE)), CLASSES),
    **{f"palette {n} bits": (indexed(CLASSES >> 8 - n, bits=n), CLASSES >> 8 - n) for n in (1, 2, 4)},
    **{f"grey {n} bits": (few_bits(CLASSES >> 8 - n, n), CLASSES >> 8 - n) for n in (1, 2, 4)},
    "grey 16 bits": (deep(CLASSES, colour=0), CLASSES),
    "grey alpha 16 bits": (deep(CLASSES, OPAQUE, colour=4), CLASSES),
    "grey as rgb": (saved(Pillow.fromarray(CLASSES).convert("RGB")), CLASSES),
    "grey webp": (saved(Pillow.fromarray(CLASSES), "WEBP", lossless=True), CLASSES),
    "flat jpeg": (saved(Pillow.new("L", (52, 36), 15), "JPEG", quality=100), CLASSES * 0 + 15),
    "colours": (saved(Pillow.fromarray(COLOURS)), COLOURS),
    "colours alpha 16 bits": (deep(COLOURS, OPAQUE, colour=6), COLOURS),
}


def nearest(values, size, box=None, mode="L"):
    picture = Pillow.fromarray(values).convert(mode).crop(box)
    return np.asarray(picture.resize(size[::-1], Pillow.NEAREST)).reshape(*size, -1)


@pytest.mark.parametrize("size", [(36, 52), (18, 26), (15, 14), (27, 78), (70, 11), (1, 1)])
@pytest.mark.parametrize(("grey", "channels_first"), [(True, False), (False, False), (False, True)])
def test_a_mask_has_the_nearest_of_its_stored_values(stored, size, grey, channels_first):
    masks = {kind: own for kind, own in MASKS.items() if not grey or own[1].ndim == 2}
    image = Image(size, mask=True, grey=grey, channels_first=channels_first)
    found = everything(stored(mask=[file for file, _ in masks.values()]), {"mask": image})["mask"]
    found = found.transpose(0, 2, 3, 1) if channels_first else found
    for (kind, (_, values)), pixels in zip(masks.items(), found, strict=True):
        assert distance(pixels, nearest(values, size, mode="L" if grey else "RGB")) == 0, kind


@pytest.mark.parametrize("crop", ["random", "center"])
def test_a_mask_has_the_crop_and_the_flip_of_its_picture(stored, crop):
    path = stored(image=[coordinates(36, 52)] * 60, mask=[MASKS["palette"][0]] * 60)
    options = {"size": (60, 60), "crop": crop, "flip": True}
    batch = everything(path, {"image": Image(**options), "mask": Image(**options, mask=True, grey=True)})
    for picture, mask in zip(batch["image"], batch["mask"], strict=True):
        box, is_flipped = box_of(picture)
        assert distance(mask[:, ::-1] if is_flipped else mask, nearest(CLASSES, (60, 60), box)) == 0


def test_a_value_that_a_mask_cannot_hold_is_an_error_whatever_the_crop(stored):
    large = CLASSES.astype("u2")
    large[-1, -1] = 700
    coloured = np.dstack([CLASSES] * 3)
    coloured[-1, -1] = (9, 9, 8)
    image = Image((4, 4), crop="center", fraction=0.2, mask=True, grey=True)
    for file, words in [
        (deep(large, colour=0), "value 700, which uint8 cannot hold.*out of `decode`"),
        (saved(Pillow.fromarray(coloured)), r"colour \[9, 9, 8\].*without `grey`"),
        (MASKS["palette"][0][:-30], "cut short.*image_error"),
    ]:
        with pytest.raises(tfarrow.DataError, match=f"(?s)record 1.*{words}"):
            everything(stored(mask=[MASKS["grey"][0], file]), {"mask": image})


FRAMES = [saved(photo(8, 10, seed)) for seed in range(5)]
PIXELS = np.stack([pillow(frame, (8, 10)) for frame in FRAMES])
AS_STORED = Image((8, 10))


@pytest.mark.parametrize(
    "layout",
    [
        lambda files: pa.array(files, pa.large_binary()),
        lambda files: pa.array(files, pa.binary_view()),
        lambda files: pa.array([file.ljust(400, b"\0") for file in files], pa.binary(400)),
        lambda files: pa.array(files).dictionary_encode(),
        lambda files: pa.array([{"bytes": file, "path": None} for file in files]),
    ],
)
def test_files_may_have_any_layout(stored, layout):
    path = stored("arrow", image=layout(FRAMES), images=pa.ListArray.from_arrays(range(6), layout(FRAMES)))
    batch = everything(path, {"image": AS_STORED, "images": AS_STORED})
    assert (batch["image"] == PIXELS).all() and (batch["images"] == PIXELS[:, None]).all()


def test_lists_of_images_are_padded_with_black(stored):
    batch = everything(stored("parquet", images=[FRAMES[:2], [], None, FRAMES[2:]]), {"images": AS_STORED})
    assert batch["images_length"].tolist() == [2, 0, 0, 3]
    is_real = np.arange(3) < batch["images_length"][:, None]
    assert (batch["images"][is_real] == PIXELS).all() and not batch["images"][~is_real].any()


@pytest.mark.parametrize(
    ("fill", "pixel", "label"),
    [(7, 0, 7), (-1, 0, -1), ({"steps": -1}, 0, -1), ({"steps": -1, "steps.image": 255}, 255, -1)],
)
@pytest.mark.parametrize("name", ["steps.image", "steps.*"])
def test_only_a_fill_of_their_own_pads_decoded_frames(stored, name, fill, pixel, label):
    path = stored("parquet", steps=[[{"image": FRAMES[0], "label": 1}], []])
    steps = everything(path, {name: AS_STORED}, fill=fill)["steps"]
    assert (steps["image"][0] == PIXELS[0]).all() and (steps["image"][1] == pixel).all()
    assert steps["label"].tolist() == [[1], [label]]


def test_a_fill_for_all_numbers_leaves_the_frames_of_mixtures_and_packed_rows_black(stored):
    path = stored("parquet", tokens=[[1, 2], [3, 4], [5, 6, 7]], frames=[FRAMES[:1], [], []])
    for data, options in [(tfarrow.mix([path, path], weights=[1, 1]), {}), (path, {"pack": {"tokens": 4}})]:
        batch = next(iter(tfarrow.loader(data, batch_size=6, decode={"frames": AS_STORED}, fill=-1, **options)))
        padded = batch["frames"][batch["frames_length_2" if options else "frames_length"] == 0]
        assert padded.size and not padded.any() and -1 in batch["tokens"]


@pytest.mark.parametrize("separator", [".", "/"])
def test_a_pattern_decodes_the_bytes_that_it_matches_and_a_name_wins(stored, separator):
    seen = {"image_0": FRAMES[0], "image_1": FRAMES[1], "image_2": FRAMES[2], "image_count": 3, "raw": b"\xff"}
    prefix = f"steps{separator}seen{separator}"
    columns = {"steps": [[{"seen": seen}]]} if separator == "." else {prefix + n: [[own]] for n, own in seen.items()}
    path = stored("parquet", **columns)
    decode = {f"{prefix}image_*": AS_STORED, f"{prefix}image_2": Image((2, 3))}
    batch = everything(path, decode, window=Window("steps", 1, pad="zero", offsets={f"{prefix}image_*": [0, 1]}))
    found = batch["steps"]["seen"] if separator == "." else {n.removeprefix(prefix): own for n, own in batch.items()}
    for n in (0, 1):
        assert (found[f"image_{n}"][0] == [PIXELS[n], 0 * PIXELS[n]]).all()
    assert found["image_2"].shape == (1, 2, 2, 3, 3) and found["raw"].tolist() == [[b"\xff"]]
    assert found["image_count"].tolist() == [[3, 0]] and found["image_0_mask"].tolist() == [[True, False]]
    for refused, words in [
        ({f"{prefix}image_*": AS_STORED, "*_0": Image((2, 3))}, "both match"),
        ({"*count": AS_STORED}, "has int64"),
        ({"*depth": AS_STORED}, r"\*depth"),
    ]:
        with pytest.raises(tfarrow.Error, match=words):
            everything(path, refused)


@pytest.mark.parametrize("pad", ["edge", "zero"])
@pytest.mark.parametrize("columns", [None, ["steps.seen.image"]])
def test_members_are_decoded_inside_windows(stored, pad, columns):
    path = stored("parquet", steps=[[{"seen": {"image": frame, "n": 1}, "reward": 0.5} for frame in FRAMES]])
    batch = everything(path, {"steps.seen.image": AS_STORED}, window=Window("steps", 3, pad=pad), columns=columns)
    found = batch["steps.seen.image"] if columns else batch["steps"]["seen"]["image"]
    padded = np.pad(PIXELS, [(0, 2), (0, 0), (0, 0), (0, 0)], "edge" if pad == "edge" else "constant")
    assert distance(found, np.stack([padded[start : start + 3] for start in range(5)])) == 0


def test_the_frames_of_a_sample_share_a_crop_whatever_their_sizes(stored):
    small, large = coordinates(12, 16), coordinates(36, 32)
    path = stored("parquet", frames=[[small, small, large, small]] * 20)
    found = everything(path, {"frames": Image((36, 32), crop="random", flip=True)})["frames"]
    for frames in found:
        (left, top, right, bottom), is_flipped = same = box_of(frames[0])
        scaled = (2 * left, 3 * top, 2 * right, 3 * bottom), is_flipped
        assert list(map(box_of, frames)) == [same, same, scaled, same]
    assert len({box_of(frames[0]) for frames in found}) > 15


def test_mixtures_and_packed_rows_have_images(stored):
    first, second = (stored(id=[n], tokens=[[1, 2]], image=[FRAMES[n]]) for n in (0, 1))
    mixture = tfarrow.mix([first, second], weights=[1, 1])
    batch = next(iter(tfarrow.loader(mixture, batch_size=4, decode={"image": AS_STORED})))
    assert set(batch["id"]) == {0, 1} and (batch["image"] == PIXELS[batch["id"]]).all()
    batch = everything([first, second], {"image": AS_STORED}, pack={"tokens": 4})
    assert batch["id"].shape == (1, 2) and (batch["image"] == PIXELS[batch["id"]]).all()


def claiming(width, height):
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + struct.pack(">HH", height, width) + JPEG[at + 4 :]


def flipped_bit(file, at):
    return file[:at] + bytes([file[at] ^ 1]) + file[at:][1:]


PROGRESSIVE = KINDS["jpeg progressive"]
BROKEN = {
    "empty": (b"", "is empty"),
    "page": (b"<html>404</html>", "not a JPEG, PNG or WebP file"),
    "gif": (saved(PHOTO, "GIF"), "a GIF file"),
    "bmp": (saved(PHOTO, "BMP"), "a BMP file"),
    "tiff": (saved(PHOTO, "TIFF"), "a TIFF file"),
    "null": (None, "is NULL"),
    "short jpeg": (JPEG[:-10], "broken JPEG file: it is cut short"),
    "short jpeg with a thumbnail": (saved(PHOTO, "JPEG", comment=JPEG)[:-10], "cut short"),
    "jpeg of too few scans": (PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xda")], "cut short"),
    "mended jpeg of too few scans": (PROGRESSIVE[: PROGRESSIVE.rindex(b"\xff\xda")] + b"\xff\xd9", "scans are missing"),
    "short png": (KINDS["png"][:-30], "broken PNG file: it is cut short"),
    "short webp": (KINDS["webp lossy"][:-4], "broken WebP file: it is cut short"),
    "damaged png": (flipped_bit(KINDS["png"], -40), "broken PNG file"),
    "png of too few rows": (png(53, 38, scanlines(np.asarray(PHOTO))), "broken PNG file"),
    "png that unpacks to more": (png(2, 2, bytes(1 << 20)), "broken PNG file"),
    "jpeg of no height": (claiming(53, 0), "no size"),
    "huge jpeg": (claiming(60_000, 50_000), "too large: 60000 by 50000 pixels, and the most is 134217728"),
    "huge png": (png(2**31 - 1, 2**31 - 1, b""), "too large"),
    "long png": (png(2**16, 1, b""), "65535 on a side"),
    "huge webp": (b"RIFF\x12\0\0\0WEBPVP8L\5\0\0\0\x2f\xfe\xff\xff\x0f\0", "too large"),
}


@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_image_names_its_record_whatever_the_crop(stored, kind):
    file, words = BROKEN[kind]
    path = stored(picture=[JPEG, JPEG, file, file])
    image = Image((4, 4), crop="center", fraction=0.1)
    for threads in (1, 3):
        with pytest.raises(tfarrow.DataError, match=words) as caught:
            everything(path, {"picture": image}, threads=threads)
        assert all(part in str(caught.value) for part in (path.name, "record 2", '"picture"', "`where="))


@pytest.mark.parametrize("kind", ["jpeg 4:2:0", "jpeg grey", "jpeg progressive", "jpeg restarts"])
def test_a_scan_that_ends_early_gives_no_grey_rows(stored, kind):
    file = KINDS[kind]
    middle = (file.rindex(b"\xff\xda") + len(file)) // 2
    with pytest.raises(tfarrow.DataError, match="broken JPEG"):
        everything(stored(image=[file[:middle] + b"\xff\xd9"]), {"image": AS_STORED})


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (pa.array([[FRAMES[0]], [FRAMES[0], None]]), "x"),
        (pa.array([FRAMES[:2], None], pa.list_(pa.binary(), 2)), "x"),
        (pa.array([{"image": FRAMES[0]}, None]), "x.image"),
        (pa.array([{"bytes": FRAMES[0], "path": None}, {"bytes": None, "path": None}]), "x"),
    ],
)
def test_null_is_no_image_at_any_depth(stored, values, name):
    path = stored("arrow", id=[0, 1], x=values)
    with pytest.raises(tfarrow.DataError, match=r"(?s)(row|record) 1.*is NULL"):
        everything(path, {name: AS_STORED})
    assert everything(path, {name: AS_STORED}, where="id = 0")["id"].tolist() == [0]


@pytest.mark.filterwarnings("ignore:.*stored only by their paths")
@pytest.mark.parametrize("is_declared", [False, True])
@pytest.mark.parametrize(
    ("wrap", "name"),
    [(lambda image: image, "x"), (lambda image: [image], "x"), (lambda image: [{"seen": image}], "x.seen")],
)
def test_an_image_with_only_a_path_is_not_called_null(tmp_path, wrap, name, is_declared):
    images = [{"bytes": FRAMES[0], "path": "a.png"}, {"bytes": None, "path": "b.png"}, None]
    table = pa.table({"id": range(3), "x": list(map(wrap, images))})
    if is_declared:
        features = {"id": {"_type": "Value", "dtype": "int64"}, "x": wrap({"_type": "Image"})}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path = tmp_path / "a.parquet"
    pq.write_table(table, path)
    with pytest.raises(tfarrow.DataError, match=r'(?s)row 1.*only a path, "b.png".*tfarrow.write') as caught:
        everything(path, {name: AS_STORED})
    assert "where" not in str(caught.value)
    with pytest.raises(tfarrow.DataError, match=r"(?s)row 1.*only a path.*tfarrow.write"):
        everything(path, {name: AS_STORED}, columns=[name])
    with pytest.raises(tfarrow.DataError, match="row 2.*is NULL") as caught:
        everything(path, {name: AS_STORED}, where="id <> 1")
    assert "tfarrow.write" not in str(caught.value)


@pytest.mark.parametrize("bad", [None, b"bad"])
@pytest.mark.parametrize(
    ("nest", "name", "options", "index"),
    [
        (lambda frames: frames, "x", {}, "3"),
        (lambda frames: [frames[:1], [], frames[1:]], "x", {}, "2 of item 2"),
        (lambda frames: [{"image": frame} for frame in frames], "x.image", {}, "3"),
        (lambda frames: [{"image": frame} for frame in frames], "x.image", {"columns": ["id", "x.image"]}, "3"),
        (lambda frames: frames, "x", {"window": Window("x", 2, stride=2)}, "3"),
        (lambda frames: [[FRAMES[0], frame] for frame in frames], "x", {"window": ("x", 2)}, "1 of item 3"),
        (lambda frames: [{"a": a} for a in frames], "x.a", {"window": Window("x", 1, offsets={"x.a": [-2, 0]})}, "3"),
        (lambda frames: frames[3:], "x", {"window": Window("x", 1, pad="edge", offsets={"x": [-2]})}, "0"),
        (lambda frames: frames[:4], "x", {"window": Window("x", 1, pad="edge", offsets={"x": [9]})}, "-1"),
    ],
)
def test_a_bad_frame_names_its_place_in_the_record_and_its_hint_works(stored, bad, nest, name, options, index):
    path = stored("parquet", id=[0, 1], x=[nest(FRAMES), nest([*FRAMES[:3], bad, FRAMES[4]])])
    with pytest.raises(tfarrow.DataError, match=rf'(?s)(row|record) 1.*"{name}" at item {index} \(') as caught:
        everything(path, {name: AS_STORED}, shuffle=True, **options)
    where = re.search("`where=.(.*).`", str(caught.value))[1]
    assert set(everything(path, {name: AS_STORED}, where=where, **options)["id"]) == {0}


def test_mutated_files_give_pixels_or_an_error_and_no_panic(stored, capfd):
    rng = random.Random(0)
    files = []
    for file in list(KINDS.values()) * 8:
        mutated = bytearray(file)
        for _ in range(rng.randint(1, 3)):
            # Half of the changes are in the headers.
            mutated[rng.randrange(rng.choice([200, len(file)]))] = rng.choice([0, 1, 255, rng.randrange(256)])
        files.append(bytes(mutated))
    loader = tfarrow.loader(stored(image=files), batch_size=1, decode={"image": Image((4, 4))}, threads=1)
    start = loader.state_dict()
    refused = 0
    for position in range(len(files)):
        loader.load_state_dict(start | {"position": position})
        try:
            assert next(iter(loader))["image"].shape == (1, 4, 4, 3)
        except tfarrow.DataError as error:
            assert f"record {position}" in str(error)
            refused += 1
    assert 0 < refused < len(files) and "panicked" not in capfd.readouterr().err


def test_a_batch_that_no_memory_holds_is_an_error(stored):
    with pytest.raises(tfarrow.Error, match="smaller batches"):
        everything(stored(image=[FRAMES[0]] * 10_000), {"image": Image((25_000, 25_000))})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": 224}, "a height and a width"),
        ({"size": (224, 224, 3)}, "a height and a width"),
        ({"size": (2.5, 4)}, "a height and a width"),
        ({"size": (-1, 4)}, "height"),
        ({"size": (0, 4)}, "sides from 1"),
        ({"size": (40_000, 40_000)}, "2 GiB"),
        ({"crop": "centre"}, '"center", "random" or None'),
        ({"flip": 0.5}, "True or False"),
        ({"area": (0.5, 1)}, 'needs `crop="random"`'),
        ({"crop": "random", "fraction": 0.5}, 'needs `crop="center"`'),
        ({"crop": "random", "area": 0.5}, "two numbers"),
        ({"crop": "random", "area": (0.5, 0.2)}, "`area`"),
        ({"crop": "random", "area": (0.5, 2)}, "`area`"),
        ({"crop": "random", "aspect": (0, 1)}, "`aspect`"),
        ({"crop": "random", "aspect": (1, math.inf)}, "`aspect`"),
        ({"crop": "center", "fraction": math.nan}, "`fraction`"),
    ],
)
def test_bad_options_are_refused_at_once(options, words):
    with pytest.raises(tfarrow.UsageError, match=words):
        Image(**{"size": (4, 4)} | options)


def test_only_bytes_that_are_there_can_be_decoded(stored):
    path = stored("parquet", label=[1], seen=[{"image": JPEG}])
    for decode, words in [
        ({"label": AS_STORED}, '"label" has int64'),
        ({"seen": AS_STORED}, '"seen" has struct'),
        ({"seen.imag": AS_STORED}, "seen.image"),
        ({"seen.image": (4, 4)}, "tfarrow.Image"),
    ]:
        with pytest.raises(tfarrow.Error, match=words):
            tfarrow.loader(path, batch_size=1, decode=decode)


def test_options_pickle_and_show_as_they_were_given():
    image = Image([4, np.int64(5)], crop="random", area=[0.5, 1], grey=True)
    assert repr(image) == "tfarrow.Image((4, 5), crop='random', area=(0.5, 1.0), grey=True)"
    assert pickle.loads(pickle.dumps(image)) == image


@pytest.mark.filterwarnings("error")
def test_boxes_beside_a_cropped_or_flipped_image_get_a_warning(stored):
    path = stored(**{"image": FRAMES[:1], "image/object/bbox/xmin": [[0.25, 0.5]]})
    for moved in (Image((4, 4), flip=True), Image((4, 4), crop="center")):
        with pytest.warns(tfarrow.DataWarning, match="do not fit"):
            everything(path, {"image": moved})
        everything(path, {"image": moved}, columns=["image"])
    everything(path, {"image": Image((4, 4))})
