"""The splits that a data set comes with: how they are found, chosen, and kept apart."""

import glob
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def put(tmp_path):
    """Writes a file with these ids, in the format that its name stands for, or with this text."""

    def write(name, content, **columns):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            return path.write_text(content)
        table = pa.table({"id": content, **columns})
        if name.endswith(".parquet"):
            return pq.write_table(table, path)
        if name.endswith(".arrow"):
            with pa.ipc.new_stream(path, table.schema) as writer:
                return writer.write_table(table)
        return tfarrow.write(table, path, format="csv" if name.endswith(".csv") else "tfrecord")

    return write


def splits_of(inputs, **options):
    return {row["id"]: row.get("split") for row in tfarrow.read(inputs, **options).to_pylist()}


def ids_of(inputs, **options):
    return sorted(splits_of(inputs, **options))


@pytest.mark.parametrize(
    "layout",
    [
        {"Split-train/data": "train", "Split-holdout/data": "holdout"},
        {"train/a.tfrecord": "train", "eval/a.tfrecord": "eval"},
        {"train-00000-of-00001": "train", "validation-00000-of-00001": "validation"},
        {"Train2017/test.csv": "train", "Val2017/test.csv": "val"},
        {"en/train.csv": "train", "de/dev.csv": "dev"},
        {"split=a/x.parquet": "a", "split=b/x.parquet": "b"},
        {"data/train_sft-00000-of-00001.parquet": "train_sft", "data/extra-00000-of-00001.parquet": "extra"},
        {"data/users-00000-of-00001.parquet": None, "data/orders-00000-of-00001.parquet": None},
        {"train-00000-of-00002": None, "train-00001-of-00002": None},
        {"train.csv": None, "test.csv": None, "notes.csv": None},
        {"train_data.csv": "train", "test_data.csv": "test"},
        {"my-training/a.csv": "train", "my-dev/b.csv": "dev"},
        {"train_log.csv": None, "unit_test.csv": None},
    ],
)
def test_paths_give_splits(put, layout):
    for nth, name in enumerate(layout):
        put(f"d/{name}", [nth])
    assert splits_of("d") == dict(enumerate(layout.values()))


def test_a_card_says_which_files_are_of_which_split(put):
    card = """---
dataset_info: {features: [{name: label, dtype: {class_label: {names: {0: a}}}}]}
configs:
- config_name: default
  data_files:
  - {split: train, path: [a.parquet, "more/**"]}
  - {split: 2024, path: "b*"}
---
"""
    put("d/README.md", card)
    for nth, name in enumerate(["a", "b1", "more/deep/c", "stray"]):
        put(f"d/{name}.parquet", [nth])
    assert splits_of("d") == {0: "train", 1: "2024", 2: "train"}


def test_only_the_files_that_save_to_disk_lists_are_rows(put):
    put("d/dataset_dict.json", json.dumps({"splits": ["train", "extra"]}))
    for nth, split in enumerate(["train", "extra", "outdated"]):
        put(f"d/{split}/state.json", json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
        put(f"d/{split}/data-00000-of-00001.arrow", [nth])
        put(f"d/{split}/cache-4828fe181afe3ac6.arrow", [9])
    assert splits_of("d") == splits_of("d/**/*.arrow") == {0: "train", 1: "extra"}
    assert ids_of("d/extra") == ids_of(glob.glob("d/extra/*.arrow")) == [1]


@pytest.fixture
def three(put):
    for nth, split in enumerate(["train", "val", "test"]):
        put(f"d/{split}.tfrecord", [2 * nth, 2 * nth + 1])


def test_the_option_chooses_splits_on_every_road(three, command):
    assert ids_of("d", split="val") == [2, 3]
    assert ids_of("d", split=["train", "test"]) == [0, 1, 4, 5]
    assert ids_of("d", split="all") == list(range(6))
    assert ids_of("d/val.tfrecord", split="val") == [2, 3]
    query = "SELECT sum(id) FROM 'd' UNION ALL SELECT sum(id) FROM read_tfrecord('d', split => 'test') ORDER BY 1"
    assert command("sql", query, "--split", "train,val", "--format", "csv").stdout.split()[1:] == [b"6", b"9"]
    with pytest.raises(tfarrow.UsageError, match="test, train, val"):
        tfarrow.read("d", split="validation")


@pytest.mark.parametrize(
    "arguments",
    [
        ["convert", "d", "-o", "out.tfrecord"],
        ["convert", "d", "-o", "out.tfrecord", "--set", "id = id + 1"],
        ["convert", "d", "-o", "out/", "--shuffle", "--format", "array_record"],
        ["convert", "d", "-o", "out.parquet", "--columns", "id"],
        ["convert", "d", "-o", "out.csv", "--exclude", "split", "--where", "id >= 0"],
        ["sql", "SELECT * FROM 'd'", "-o", "out.tfrecord"],
        ["sql", "SELECT id FROM 'd'", "-o", "out/", "--format", "huggingface"],
        ["sql", "SELECT id FROM 'd' ORDER BY split", "-o", "out.tfrecord"],
        ["sql", "SELECT id, split AS origin FROM 'd'", "-o", "out/", "--format", "tfds"],
        ["sql", "SELECT id FROM 'd' WHERE id NOT IN (SELECT -1 FROM 'd' WHERE split = 'test')", "-o", "out.tfrecord"],
        ["sql", "SELECT a.id FROM 'd' a JOIN 'd' b ON a.split = b.split AND a.id = b.id", "-o", "out.tfrecord"],
    ],
)
def test_an_output_that_would_mix_splits_is_refused_until_they_are_chosen(three, command, tmp_path, arguments):
    assert b"--split train" in command(*arguments, status=2).stderr
    assert not list(tmp_path.glob("out*"))
    command(*arguments, "--split", "all")
    assert tfarrow.read(next(tmp_path.glob("out*"))).num_rows == 6


def test_an_output_that_says_the_split_needs_no_choice(three, command):
    expected = {0: "train", 1: "train", 2: "val", 3: "val", 4: "test", 5: "test"}
    outputs = {
        "all.parquet": [],
        "each/": [],
        "named.tfrecord": ["--columns", "id,split"],
        "parts/": ["--partition-by", "split", "--format", "tfrecord"],
        "hub/": ["--format", "huggingface", "--columns", "id"],
    }
    for output, options in outputs.items():
        command("convert", "d", "-o", output, *options)
        assert splits_of(output) == expected, output
    command("convert", "d", "-o", "some.tfrecord", "--where", "split <> 'test'")
    command("sql", "SELECT id FROM 'd' WHERE split <> 'test'", "-o", "query.tfrecord")
    assert ids_of("some.tfrecord") == ids_of("query.tfrecord") == [0, 1, 2, 3]
    command("convert", "d", "-o", "anew/", "--format", "tfrecord", "--splits", "a=50,b=50")
    assert ids_of("anew") == list(range(6))


def test_a_loader_wants_to_know_the_split(three):
    def loaded(inputs="d", **options):
        return [id for batch in tfarrow.loader(inputs, batch_size=4, **options) for id in batch["id"]]

    for inputs in ["d", tfarrow.open("d").where("id > 0")]:
        with pytest.raises(tfarrow.UsageError, match="would mix the splits test, train, val"):
            loaded(inputs)
    assert loaded(split="val") == loaded(where="split = 'val'") == loaded("d/val*") == [2, 3]
    assert sorted(loaded(split="all")) == list(range(6))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_feature_named_split_stays_as_it_is(put, shuffle):
    put("d/train.parquet", [0, 1], split=["restval", "train"])
    put("d/test.parquet", [2], split=["other"])
    assert tfarrow.read("d").column_names == ["id", "split"]
    assert splits_of("d", split="train") == {0: "restval", 1: "train"}
    tfarrow.convert("d", "hub/", format="huggingface", shuffle=shuffle)
    assert pq.read_table("hub/data/test-00000-of-00001.parquet").to_pylist() == [{"id": 2, "split": "other"}]
    assert splits_of("hub", split="train") == {0: "restval", 1: "train"}


def test_tfds_folders_are_one_data_set_only_if_their_labels_mean_the_same(put):
    def make(folder, id, names, dtype="uint8"):
        kinds = "tensorflow_datasets.core.features"
        id_feature = {"pythonClassName": f"{kinds}.tensor_feature.Tensor", "tensor": {"dtype": dtype, "shape": {}}}
        label = {"pythonClassName": f"{kinds}.class_label_feature.ClassLabel", "classLabel": {"numClasses": "2"}}
        features = {"featuresDict": {"features": {"id": id_feature, "label": label}}}
        put(
            f"{folder}/features.json", json.dumps({"pythonClassName": f"{kinds}.features_dict.FeaturesDict"} | features)
        )
        put(f"{folder}/dataset_info.json", json.dumps({"name": "t", "splits": [{"name": "x", "shardLengths": ["1"]}]}))
        put(f"{folder}/label.labels.txt", names)
        put(f"{folder}/t-x.tfrecord-00000-of-00001", [id], label=[0])

    make("a", 1, "cat\ndog\n")
    make("b", 2, "cat\ndog\n")
    features = Path("b/features.json")
    features.write_text(features.read_text().replace('"2"', "2").replace('"shape"', '"encoding": "NONE", "shape"'))
    make("c", 3, "dog\ncat\n")
    make("d", 4, "cat\ndog\n", dtype="int32")
    assert splits_of(["a", "b"]) == {1: "x", 2: "x"}
    assert tfarrow.read(["a", "b"]).schema.field("id").type == pa.uint8()
    for other, words in [("c", "other class names"), ("d", 'other features .*"id"')]:
        with pytest.raises(tfarrow.UsageError, match=words):
            tfarrow.read(["a", other])


@pytest.mark.parametrize("by", [None, "user"])
def test_no_row_moves_when_one_value_makes_a_csv_column_text(put, by):
    rows = "".join(f"{n},{n * 7},{n / 4},{n % 2 == 0}\n" for n in range(200))
    put("numbers.csv", f"id,user,score,flag\n{rows}")
    put("text.csv", f"id,user,score,flag\n{rows}200,anna,none,maybe\n")
    for name in ["numbers", "text"]:
        tfarrow.convert(f"{name}.csv", f"{name}/", splits={"a": 50, "b": 50}, by=by)
    assert splits_of("numbers").items() < splits_of("text").items()


def test_no_row_moves_when_one_folder_makes_its_key_text(put):
    for user in [*range(24), "anna"]:
        put(f"d/user={user}/x.parquet", [-1 if user == "anna" else user])
    tfarrow.convert("d/user=[0-9]*", "numbers/", splits={"a": 50, "b": 50}, by="user")
    tfarrow.convert("d", "text/", splits={"a": 50, "b": 50}, by="user")
    assert splits_of("numbers").items() < splits_of("text").items()


def test_text_that_is_stored_as_text_hashes_as_text(put):
    put("d.parquet", list(range(100)), user=[str(n) for n in range(100)])
    tfarrow.convert("d.parquet", "out/", splits={"a": 50, "b": 50}, by="user")
    as_text = tfarrow.read("d.parquet", where="hash(user) % 100 < 50")["id"].to_pylist()
    as_number = tfarrow.read("d.parquet", where="hash(id) % 100 < 50")["id"].to_pylist()
    assert ids_of("out", split="a") == as_text != as_number


def test_a_shard_is_missed_only_in_a_split_that_is_chosen(put, command):
    splits = [{"name": name, "shardLengths": ["1"]} for name in ["train", "test"]]
    put("d/dataset_info.json", json.dumps({"name": "t", "splits": splits}))
    put("d/t-train.tfrecord-00000-of-00001", [0])
    assert b"missing" in command("check", "d", status=1).stdout
    command("check", "d", "--split", "train")


THREE = {0: "train", 1: "train", 2: "val", 3: "val", 4: "test", 5: "test"}


def loaded_ids(inputs, **options):
    return sorted(id for batch in tfarrow.loader(inputs, batch_size=4, **options) for id in batch["id"])


@pytest.mark.parametrize("layout", ["{}/data.csv", "{}.csv", "Split-{}/data.csv", "{}_data.csv"])
@pytest.mark.parametrize(
    "options",
    [
        {"splits": {"a": 50, "b": 50}},
        {"splits": {"a": 50, "b": 50}, "skip_existing": True},
        {"partition_by": "split", "skip_existing": True},
    ],
)
def test_no_old_split_is_named_inside_the_folder_of_a_split(put, layout, options):
    put("d/" + layout.format("train"), list(range(10)))
    put("d/" + layout.format("test"), list(range(10, 20)))
    tfarrow.convert("d", "out/", **options)
    names = [path.split("/", 2)[2] for path in glob.glob("out/**/*.parquet", recursive=True)]
    assert names and not [name for name in names if re.search("train|test|Split", name)]
    assert ids_of("out") == list(range(20))


@pytest.mark.parametrize("folder", ["split=val", "Split-val"])
def test_the_folder_of_a_split_is_one_split_whatever_is_in_it(put, folder):
    put(f"{folder}/train/a.parquet", [0])
    put(f"{folder}/test/a.parquet", [1])
    assert loaded_ids(folder) == loaded_ids(folder, split="val") == [0, 1]
    tfarrow.convert(folder, "out/", format="tfds")
    assert splits_of("out") == {0: "val", 1: "val"}


@pytest.mark.parametrize("output_format", ["tfds", "huggingface"])
@pytest.mark.parametrize("name", ["test-00000-of-00001.parquet", "test/a.parquet", "my_test.parquet"])
def test_a_lone_split_keeps_its_name(put, name, output_format):
    put(name, [0])
    tfarrow.convert(name, "out/", format=output_format)
    assert splits_of("out") == {0: "test"}


def test_rows_whose_split_is_set_do_not_stay_in_their_old_files(three):
    moved = {"split": "CASE WHEN id = 0 THEN 'test' ELSE split END"}
    with pytest.raises(tfarrow.UsageError, match="partition"):
        tfarrow.convert("d", "out/", set=moved)
    tfarrow.convert("d", "out/", set=moved, partition_by="split")
    assert splits_of("out") == THREE | {0: "test"}


@pytest.mark.parametrize("name", ["all.parquet", "all.arrow"])
def test_one_table_keeps_its_splits(three, command, name):
    tfarrow.convert("d", name)
    with pytest.raises(tfarrow.UsageError, match="would mix the splits test, train, val"):
        loaded_ids(name)
    assert loaded_ids(name, split="val") == [2, 3]
    query = ["sql", f"SELECT id FROM '{name}'", "--format", "tfds", "-o", "out/"]
    assert b"would mix" in command(*query, status=2).stderr
    command(*query, "--split", "test")
    assert splits_of("out") == {4: "test", 5: "test"}
    command("sql", f"SELECT * FROM '{name}' WHERE split <> 'test'", "-o", "some.parquet")
    with pytest.raises(tfarrow.UsageError, match="would mix the splits train, val"):
        loaded_ids("some.parquet")
    assert loaded_ids("some.parquet", split="all") == [0, 1, 2, 3]
    tfarrow.convert(name, "anew/", splits={"a": 50, "b": 50})
    assert set(splits_of("anew").values()) <= {"a", "b"}


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.tfrecord"])
def test_a_column_chooses_where_the_files_have_no_splits(put, name):
    put(name, [0, 1, 2], split=["train", "it's", "train"])
    assert loaded_ids(name) == [0, 1, 2]
    assert loaded_ids(name, split="train") == ids_of(name, split="train") == [0, 2]
    assert ids_of(name, split="it's") == [1]


def test_a_filter_on_the_split_counts_under_any_name_and_in_a_view(three, command):
    view = "CREATE VIEW v AS SELECT id, upper(split) AS origin FROM 'd'"
    command("sql", f"{view}; COPY (SELECT id FROM v WHERE origin = 'VAL') TO 'a.tfrecord'")
    assert ids_of("a.tfrecord") == [2, 3]
    assert b"would mix" in command("sql", f"{view}; COPY v TO 'b.tfrecord'", status=2).stderr


@pytest.mark.filterwarnings("ignore:left out 1 file")
@pytest.mark.parametrize(("inputs", "stray"), [(["d"], "d/extra.csv"), (["d", "more"], "more/extra.csv")])
def test_a_stray_file_lets_no_test_row_into_training(put, inputs, stray):
    for nth, name in enumerate(["d/train.csv", "d/test.csv", stray]):
        put(name, [nth])
    with pytest.raises(tfarrow.UsageError, match="would mix"):
        loaded_ids(inputs)
    with pytest.raises(tfarrow.Error, match="would mix|no split"):
        tfarrow.convert(inputs, "out/", format="tfds")
    assert loaded_ids(inputs, split="train") == [0]
    assert loaded_ids(inputs, split="all") == [0, 1, 2]


def test_the_loader_chooses_a_split_of_an_open_data_set(three):
    assert loaded_ids(tfarrow.open("d").select("id"), split="val") == [2, 3]


@pytest.mark.parametrize("output", ["out/", "out/a.parquet", "out/a.parquet@2"])
def test_splits_that_wait_on_the_disk_get_their_rows_in_order(command, put, output):
    put("in/a.parquet", list(range(30_000)))
    shares = ",".join(f"s{n}=10" for n in range(9)) + ",rest=9.999999,empty=0.000001"
    command("convert", "in", "--splits", shares, "--by", "id", "--memory-limit", "64MiB", "-o", output)
    remainders = tfarrow.sql("SELECT id, hash(id) % 100 AS remainder FROM 'in'").to_arrow().sort_by("id").to_pylist()
    for number, name in enumerate([*(f"s{n}" for n in range(9)), "rest", "empty"]):
        files = sorted(glob.glob(f"out/split={name}/*"))
        ids = [id for file in files for id in pq.ParquetFile(file).read()["id"].to_pylist()]
        assert files
        assert ids == [row["id"] for row in remainders if row["remainder"] // 10 == number]


UNMARKED = {
    "all.csv": {},
    "all.jsonl": {},
    "all.arrows": {},
    "all.tfrecord": {"columns": ["id", "split"]},
    "ids/": {"partition_by": "id", "format": "csv"},
}


@pytest.mark.parametrize("name", UNMARKED)
def test_a_table_with_no_mark_of_its_splits_is_not_loaded_whole(three, name):
    tfarrow.convert("d", name, **UNMARKED[name])
    for inputs in [name, tfarrow.open(name).select("id")]:
        with pytest.raises(tfarrow.UsageError, match="would mix the splits"):
            loaded_ids(inputs)
        assert loaded_ids(inputs, split="val") == [2, 3]
        assert loaded_ids(inputs, split="all") == list(range(6))
    assert loaded_ids(name, where="split <> 'test'") == [0, 1, 2, 3]


def test_a_growing_folder_of_several_splits_is_not_loaded_whole(put):
    for day, split in enumerate(["train", "test_sft"]):
        put(f"in/{day}.csv", [day], split=[split])
        tfarrow.convert("in", "out/", skip_existing=True)
    with pytest.raises(tfarrow.UsageError, match="would mix the splits test_sft, train"):
        loaded_ids("out")


@pytest.mark.parametrize("values", [["test", "test"], ["2:1", "3:1"], [1, 2]])
def test_a_column_split_that_mixes_nothing_needs_no_choice(put, values):
    put("a.parquet", [0, 1], split=values)
    assert loaded_ids("a.parquet") == [0, 1]


@pytest.mark.parametrize("name", ["all.csv", "all.parquet", "all.tfrecord"])
def test_a_split_that_no_row_has_is_refused(three, command, tmp_path, name):
    tfarrow.convert("d", name, columns=["id", "split"])
    with pytest.raises(tfarrow.UsageError, match='no split "trian"(.|\n)*test, train, val'):
        tfarrow.read(name, split=["val", "trian"])
    for arguments in [["sql", f"FROM '{name}'"], ["convert", name, "-o", "out/"], ["convert", name, "-o", "out.csv"]]:
        assert b"it has test, train, val" in command(*arguments, "--split", "trian", status=2).stderr
    assert not list(tmp_path.glob("out*"))


def test_a_split_whose_rows_come_last_is_found(put):
    put("a.tfrecord", list(range(30_000)), split=["train"] * 29_999 + ["test"])
    assert ids_of("a.tfrecord", split="test") == [29_999]
    with pytest.raises(tfarrow.UsageError, match="would mix"):
        loaded_ids("a.tfrecord")


@pytest.mark.parametrize("files", ["data_files: {}/*", "data_dir: {}"])
def test_the_configs_of_a_card_are_not_read_as_one_table(put, files):
    def card(*more):
        configs = [f"- config_name: {name}\n  {files.format(name)}\n" for name in ["en", "de"]]
        put("d/README.md", "---\nconfigs:\n" + "".join([*configs, *more]) + "---\n")

    put("d/en/a.csv", [0])
    put("d/de/a.csv", [1])
    card()
    with pytest.raises(tfarrow.UsageError, match="several configs.*de, en"):
        tfarrow.read("d")
    assert ids_of("d/en") == [0]
    assert ids_of(["d/en", "d/de"]) == [0, 1]
    card("  default: true\n")
    assert ids_of("d") == [1]
    Path("d/de/a.csv").unlink()
    assert ids_of("d") == [0]


def test_the_one_split_that_files_are_named_for_can_be_chosen(command, tmp_path):
    path = tmp_path / "cifar_test.tfrecord"
    tfarrow.write(pa.table({"n": [1, 2]}), path)
    assert [list(batch["n"]) for batch in tfarrow.loader(path, batch_size=2, split="test")] == [[1, 2]]
    command("check", path, "--split", "test")
    with pytest.raises(tfarrow.UsageError, match='no split "train"(.|\n)*it has test'):
        tfarrow.loader(path, batch_size=2, split="train")
    assert b"it has test" in command("check", path, "--split", "test,train", status=2).stderr


def test_a_column_of_splits_wins_over_a_word_in_the_name_of_a_file(command, tmp_path):
    (tmp_path / "all_train.csv").write_text("n,split\n1,train\n2,test\n")
    assert command("head", "all_train.csv", "--split", "train", "--format", "csv").stdout == b"n,split\n1,train\n"
