"""Folders of pictures and sounds, against Hugging Face's `imagefolder`, and `read_blob`, against DuckDB's."""

import io
import json
import pickle
import random
import wave

import duckdb
import launch
import pyarrow.parquet as pq
import pytest
import tfarrow
from PIL import Image
from standin import NO_METADATA
from workloads import entry, example, frame, ints

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note", "ignore::tfarrow.DataWarning")

PHOTOS = {"train/cat": 3, "train/dog": 2, "train/train": 1, "train/10": 1, "train/2": 1, "test/dog": 2, "test/train": 1}
CLASSES = ["10", "2", "cat", "dog", "train"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def picture(name):
    """A JPEG that ends with `name`."""
    content = io.BytesIO()
    Image.new("RGB", (8, 6)).save(content, "JPEG")
    return content.getvalue() + name.encode()


def pictures(folder, *names):
    for name in names:
        write(folder / name, picture(name))
    return folder


@pytest.fixture
def photos(tmp_path):
    names = [f"{folder}/{n}.{'JPG' if n else 'jpg'}" for folder, count in PHOTOS.items() for n in range(count)]
    for junk in [".DS_Store", "README", "LICENSE", "train/cat/Thumbs.db", "train/cat/._0.jpg", "__MACOSX/x/0.jpg"]:
        write(tmp_path / "photos" / junk, b"\0junk")
    return pictures(tmp_path / "photos", *names)


@pytest.fixture
def query(command):
    def run(text, *arguments, **options):
        lines = command("sql", text, "--format", "jsonl", *arguments, **options).stdout.splitlines()
        return [tuple(json.loads(line).values()) for line in lines]

    return run


def columns(inputs, *names, **options):
    table = tfarrow.read(inputs, **options)
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))


def imagefolder(folders, cache):
    """For each folder: the rows of each split as Hugging Face has them, with paths for pictures."""
    import datasets

    datasets.config.HF_HUB_OFFLINE = True
    loaded = []
    for folder in folders:
        splits = datasets.load_dataset("imagefolder", data_dir=folder, cache_dir=cache)
        splits = splits.cast_column("image", datasets.Image(decode=False))
        rows = [row | {"split": split} for split in splits for row in splits[split]]
        loaded.append([row | {"image": row["image"]["path"]} for row in rows])
    return loaded


def test_rows_are_those_of_hugging_face(photos, tmp_path, apart):
    captioned = pictures(tmp_path / "captioned", "train/a.jpg", "train/sub/b.png", "test/a.jpg")
    write(captioned / "train/metadata.csv", "file_name,text,n\nsub/b.png,bee,1\na.jpg,one,2\n./a.jpg,two,3\n")
    write(captioned / "test/metadata.csv", "file_name,text,n\na.jpg,other,4\n")
    boxed = pictures(tmp_path / "boxed", "a.jpg", "b.jpg")
    write(boxed / "metadata.jsonl", '{"file_name":"b.jpg","box":{"x":[1,2]}}\n{"file_name":"a.jpg","box":{"x":[]}}\n')
    deep = pictures(tmp_path / "deep", "2020/cat/a.jpg", "2021/cat/a.jpg", "2021/ant/a.jpg")
    # Hugging Face takes a class that is called `train` for that split too.
    for folder in photos.glob("*/train"):
        folder.rename(folder.with_name("tram"))
    compared = {photos: ["label", "split"], captioned: ["text", "n", "split"], boxed: ["box"], deep: ["label"]}

    loaded = apart(imagefolder, list(map(str, compared)), str(tmp_path / "cache"))
    for (folder, names), theirs in zip(compared.items(), loaded, strict=True):
        expected = [((tmp_path / row["image"]).read_bytes(), *(row[name] for name in names)) for row in theirs]
        assert sorted(columns(folder, "image", *names), key=repr) == sorted(expected, key=repr)


@pytest.mark.parametrize(
    "inputs", [["."], ["test"], ["*/dog/*"], ["test/d*"], ["train/dog", "train/cat"], ["train/dog", "test/dog"]]
)
def test_a_class_has_one_number_whichever_files_are_chosen(photos, inputs):
    labels = columns([photos / name for name in inputs], "label", "label_name")
    assert (3, "dog") in labels and all(CLASSES[label] == name for label, name in labels)


def test_a_split_keeps_the_numbers_and_the_names_of_all_classes(photos):
    table = tfarrow.read(photos, split="test")
    assert table["label"].to_pylist() == [3, 3, 4]
    assert table["file_name"].to_pylist() == ["test/dog/0.jpg", "test/dog/1.JPG", "test/train/0.jpg"]
    assert json.loads(table.schema.field("label").metadata[b"tfarrow.meaning"]) == {"labels": CLASSES}
    assert json.loads(table.schema.field("image").metadata[b"tfarrow.meaning"]) == "image"


@pytest.mark.parametrize(
    "classes",
    [
        {"bus/0.jpg": "bus", "train/0.jpg": "train"},
        {"_noise_/0.jpg": "_noise_", "cat/0.jpg": "cat", "cat/near/very/0.jpg": "cat"},
        {"test/0.jpg": None, "train/a/images/0.jpg": "a", "train/b/images/0.jpg": "b"},
        {"day=1/a/0.jpg": "a", "day=2/b/0.jpg": "b"},
        {"val/images/0.jpg": None, "train/a/images/0.jpg": "a", "train/b/images/0.jpg": "b"},
        {"val/frames/0.jpg": None, "train/a/frames/0.jpg": "a", "train/b/frames/0.jpg": "b"},
        {"test/images/0.jpg": None, "train/a/0.jpg": "a", "train/b/0.jpg": "b"},
        {"images/0.jpg": "images", "text/0.jpg": "text"},
        {"Testing/0.jpg": None, "Training/a/0.jpg": "a", "Training/b/0.jpg": "b"},
        {"bullet_train/0.jpg": "bullet_train", "test_tube/0.jpg": "test_tube"},
    ],
)
def test_a_class_is_a_folder_that_is_no_split_and_no_key(tmp_path, classes):
    assert dict(columns(pictures(tmp_path / "d", *classes), "file_name", "label_name")) == classes


@pytest.mark.parametrize(
    ("part", "other", "read", "dog"),
    [
        ("Testing", "Training", "Testing", 1),
        ("seg_test/seg_test", "seg_train/seg_train", "seg_test", 1),
        ("seg_test/seg_test", "seg_train/seg_train", "seg_test/seg_test", 1),
        ("site=a", "site=b", "site=a", 1),
        ("site=a/test", "site=b/train", "site=a/test", 1),
        ("pets_test", "cars_train", "pets_test", 0),
    ],
)
def test_a_part_is_numbered_with_the_other_parts_of_its_data_set(tmp_path, part, other, read, dog):
    folder = pictures(tmp_path / "d", f"{part}/dog/0.jpg", f"{part}/eel/0.jpg", f"{other}/cat/0.jpg")
    assert columns(folder / read, "label", "label_name") == [(dog, "dog"), (dog + 1, "eel")]


@pytest.mark.parametrize(("train", "test"), [("Training", "Testing"), ("seg_train/seg_train", "seg_test/seg_test")])
def test_folders_with_longer_names_are_splits(tmp_path, train, test):
    folder = pictures(tmp_path / "d", f"{train}/cat/0.jpg", f"{test}/dog/0.jpg")
    assert columns(folder, "split", "label") == [("test", 1), ("train", 0)]


def test_a_row_is_of_the_split_that_its_metadata_names(tmp_path, command):
    folder = pictures(tmp_path / "d", "train/a.jpg", "train/b.jpg", "test/c.jpg")
    write(folder / "metadata.csv", "file_name,split\ntrain/a.jpg,val\ntrain/b.jpg,train\ntest/c.jpg,test\n")
    command("convert", "d", "--format", "huggingface", "-o", "out/")
    files = (tmp_path / "out/data").iterdir()
    written = {path.name.split("-")[0]: pq.read_table(path)["file_name"].to_pylist() for path in files}
    assert written == {"val": ["train/a.jpg"], "train": ["train/b.jpg"], "test": ["test/c.jpg"]}
    assert b"--where" in command("head", "d", "--split", "train", status=None).stderr
    command("convert", "d", "--split", "all", "--where", "split = 'train'", "-o", "train.tfrecord")
    assert columns(tmp_path / "train.tfrecord", "file_name") == [("train/b.jpg",)]


def test_a_second_file_of_a_row_is_no_row(tmp_path):
    folder = pictures(tmp_path / "d", "images/a.jpg", "masks/a.png")
    write(folder / "metadata.csv", "file_name,mask_file_name\nimages/a.jpg,masks/a.png\n")
    expected = {"image": picture("images/a.jpg"), "file_name": "images/a.jpg", "mask_file_name": "masks/a.png"}
    assert tfarrow.read(folder).to_pylist() == [expected]


def test_renumbered_labels_have_no_names_until_they_are_given_some(command, tmp_path):
    pictures(tmp_path / "d", "cat/0.jpg", "dog/0.jpg", "eel/0.jpg")
    convert = ["convert", "d", "--where", "label > 0", "--format", "tfds"]
    renumbered = "label = CASE WHEN label = 1 THEN 0 ELSE label END"
    command(*convert, "--set", renumbered, "--exclude", "label_name", "-o", "a/")
    assert columns(tmp_path / "a", "label") == [(0,), (2,)] and not list((tmp_path / "a").glob("*.labels.txt"))
    command(*convert, "--set", "label = class_label(label_name, ['eel', 'dog'])", "-o", "b/")
    assert columns(tmp_path / "b", "label", "label_name") == [(1, "dog"), (0, "eel")]


def test_links_to_one_picture_are_rows_of_their_own(tmp_path):
    folder = pictures(tmp_path / "d", "a/0.jpg", "b/0.jpg")
    (folder / "b/1.jpg").symlink_to(folder / "a/0.jpg")
    assert columns(folder, "label") == [(0,), (1,), (1,)]


def test_other_data_is_not_taken_for_pictures(tmp_path, command):
    write(pictures(tmp_path / "records", "a.png", "b.png") / "part-0", frame(example([entry("id", ints([7]))])))
    write(pictures(tmp_path / "text", "plot.png") / "a.csv", "id\n7\n")
    assert columns(tmp_path / "records", "id") == columns(tmp_path / "text", "id") == [(7,)]
    write(pictures(tmp_path / "both", "a.png") / "a.wav", "RIFF")
    assert b"glob" in command("head", "both", status=None).stderr


def test_sounds_are_a_column_audio(tmp_path):
    content = io.BytesIO()
    with wave.open(content, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    for name in ["no/0.wav", "yes/0.WAV"]:
        write(tmp_path / "d" / name, content.getvalue())
    assert columns(tmp_path / "d", "audio", "label") == [(content.getvalue(), 0), (content.getvalue(), 1)]


def test_a_file_that_the_metadata_lacks_is_kept(tmp_path, query):
    write(pictures(tmp_path / "d", "a.jpg", "b.jpg") / "metadata.csv", "file_name,label\nb.jpg,x\n")
    assert query("SELECT file_name, coalesce(label, 'none') FROM 'd'") == [("a.jpg", "none"), ("b.jpg", "x")]
    assert query("SELECT label FROM 'd/b*'") == query("SELECT label FROM 'd/b.jpg'") == [("x",)]


@pytest.mark.parametrize(
    ("name", "problem"), [("gone.jpg", b"no picture"), ("../out.jpg", b"leads out"), ("/out.jpg", b"leads out")]
)
def test_a_row_with_no_file_in_the_folder_is_refused(tmp_path, command, name, problem):
    pictures(tmp_path, "out.jpg", "d/a.jpg")
    write(tmp_path / "d/metadata.csv", f"file_name,n\na.jpg,1\n{name},2\n")
    for action in ["head", "check"]:
        done = command(action, "d", status=None)
        assert done.returncode and problem in done.stderr + done.stdout


def test_check_lists_the_files_that_are_no_pictures(photos, command):
    command("check", "photos")
    write(photos / "test/dog/empty.jpg", b"")
    write(photos / "test/dog/page.jpg", "<html>Not found</html>")
    done = command("check", "photos", status=None)
    assert done.returncode and b"empty.jpg" in done.stdout and b"page.jpg" in done.stdout
    assert ("test/dog/empty.jpg", b"") in columns(photos, "file_name", "image")


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """A folder that is read in several ranges, and its files' contents in order."""
    folder = tmp_path_factory.mktemp("many")
    draw = random.Random(0)
    contents = [draw.randbytes(draw.choice([0, 1, 9000, 70_000])) for _ in range(600)]
    for n, content in enumerate(contents):
        write(folder / f"c{n // 200}/{n:03}.png", content)
    return folder, contents


def test_many_files_make_one_output_file_in_their_order(many, command, tmp_path):
    folder, contents = many
    command("convert", folder, "--threads", 4, "-o", "out/")
    command("convert", folder, "--threads", 4, "--where", "label <> 1", "-o", "some.parquet")
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["part-00000.parquet"]
    assert pq.read_table(tmp_path / "out")["image"].to_pylist() == contents
    assert pq.read_table(tmp_path / "some.parquet")["image"].to_pylist() == contents[:200] + contents[400:]


def test_rows_and_the_loader_reach_each_file_by_number(many):
    folder, contents = many
    rows = pickle.loads(pickle.dumps(tfarrow.open(folder, where="label > 0").rows()))
    assert len(rows) == 400 and [rows[n]["image"] for n in (399, 0, 17)] == [contents[n] for n in (599, 200, 217)]
    loaders = [tfarrow.loader(folder, batch_size=50, shuffle=True, rank=rank, world_size=2) for rank in (0, 1)]
    seen = [
        pair for loader in loaders for batch in loader for pair in zip(batch["file_name"], batch["image"], strict=True)
    ]
    assert seen != sorted(seen) and [content for _, content in sorted(seen)] == contents


def test_a_bucket_gets_many_requests_at_once_and_only_for_wanted_contents(store, query):
    store.objects |= {f"d/{name}/{n}.jpg": picture(name) for name in ("cat", "dog") for n in range(20)}
    store.latency = 0.05
    fetched = lambda: {request.key for request in store.requests if request.key.endswith(".jpg")}  # noqa: E731
    assert query("SELECT sum(label) FROM 's3://b/d'", env=store.env()) == [(20,)] and not fetched()
    assert query("SELECT sum(image_width(image)) FROM 's3://b/d' WHERE label = 1", env=store.env()) == [(160,)]
    assert len(fetched()) == 20 and store.most_at_once > 8


def test_a_cluster_reads_a_folder(photos, binary, query, tmp_path):
    write(photos / "test/metadata.csv", "file_name,n\ndog/1.JPG,5\n")
    (tmp_path / "logs").mkdir()
    with launch.cluster(binary, tmp_path / "logs", NO_METADATA) as cluster:
        cluster.add_executor()
        text = (
            "SELECT split, sum(label), sum(image_width(image)), sum(coalesce(n, 0)) FROM 'photos' GROUP BY 1 ORDER BY 1"
        )
        assert query(text, "--cluster", cluster.address) == [("test", 10, 24, 5), ("train", 17, 64, 0)]
        assert cluster.finished_tasks() > 0


@pytest.mark.parametrize("files", ["'{0}/*'", "'{0}/**'", "'{0}/*/dog/*.jpg'", "['{0}/README', '{0}/*E']", "'{0}/no*'"])
def test_read_blob_is_duckdbs(photos, files):
    text = f"SELECT * FROM read_blob({files.format(photos)}) ORDER BY filename"
    theirs = duckdb.sql(text).to_arrow_table()
    ours = tfarrow.sql(text).to_arrow()
    assert ours.cast(theirs.schema).equals(theirs)


def test_pictures_metadata_and_blobs_are_never_replaced(tmp_path, command):
    write(pictures(tmp_path / "d", "a.jpg") / "metadata.csv", "file_name,n\na.jpg,1\n")
    for arguments in [
        ["convert", "d", "--columns", "n", "-o", "d/metadata.csv"],
        ["convert", "d", "--columns", "n", "--format", "csv", "-o", "d/a.jpg"],
        ["sql", "SELECT size FROM read_blob('d/*.csv')", "-o", "d/metadata.csv"],
    ]:
        assert b"input" in command(*arguments, "--overwrite", status=None).stderr
    assert columns(tmp_path / "d", "image", "n") == [(picture("a.jpg"), 1)]
