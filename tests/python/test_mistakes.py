"""A common mistake gets an error, a warning or a hint that names it, and a note says something new."""

import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")

ROWS = pa.table({"image/format": ["jpeg", "png"], "image/height": [1, 2], "image/width": [3, 4], "year": [5, 6]})


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tfarrow.write(ROWS, "d/a.tfrecord")


@pytest.fixture
def said(command):
    return lambda *arguments, status=0: command(*arguments, status=status).stderr.decode()


@pytest.mark.parametrize(
    "condition",
    [
        "'image/format' = 'jpeg'",
        "image_error('image/format') IS NULL",
        "year > 0 AND NOT (year = 5 OR lower('image/format') IN ('png'))",
    ],
)
def test_a_name_in_single_quotes_is_refused_in_a_condition(said, tmp_path, condition):
    assert '"image/format"' in said("convert", "d", "--where", condition, "-o", "out/", status=1)
    assert not (tmp_path / "out").exists()
    with pytest.raises(tfarrow.Error, match="reads no column"):
        tfarrow.open("d").where(condition).to_arrow()
    for query in (f"FROM 'd' WHERE {condition}", f"SELECT (SELECT count(*) FROM 'd' WHERE {condition})"):
        with pytest.raises(tfarrow.Error, match="reads no column"):
            tfarrow.sql(query)


def test_text_that_is_meant_may_be_the_name_of_a_column():
    for condition in (
        "\"image/format\" <> 'year'",
        "'a' = 'a'",
        "date_part('year', now()) > 2000",
        "'year' NOT IN (SELECT \"image/format\" FROM 'd')",
    ):
        assert tfarrow.sql(f"FROM 'd' WHERE {condition}").to_arrow().num_rows == 2
    query = "FROM 'd' WHERE ($by = 'year' AND year = 5) OR $by = 'all'"
    assert tfarrow.sql(query, params={"by": "year"}).to_arrow().num_rows == 1


def test_a_conversion_of_no_rows_says_so(said):
    for output in ("out/", "out.csv"):
        assert "wrote no rows" in said("convert", "d", "--where", "year = 0", "-o", output)
    assert said("convert", "d", "-o", "all.csv") == ""


@pytest.mark.parametrize("output", ["out/", "out/part@2.tfrecord", "out/ --format tfds", "out/ --partition-by odd"])
def test_splits_that_are_far_from_their_shares_get_a_warning(said, output):
    for part in (0, 1):
        ids = range(part * 1000, part * 1000 + 1000)
        shops = [max(n - 1989, 0) for n in ids]
        tfarrow.write({"id": list(ids), "shop": shops, "odd": [n % 2 for n in ids]}, f"sales/{part}.tfrecord")
    convert = ["convert", "sales", "--splits", "train=50,test=50", "-o", *output.split()]
    assert "far from" not in said(*convert, "--by", "id")
    shutil.rmtree("out")
    warning = said(*convert, "--by", "shop")
    splits = tfarrow.read("out")["split"].to_pylist()
    for name in ("train", "test"):
        assert f"{name} has {splits.count(name)} row" in warning
    assert "agree in shop" in warning


def test_a_wrong_name_gets_no_misleading_guess(said):
    every = '"image/format", "image/height", "image/width"'
    assert every in said("sql", "SELECT image_error(image) FROM 'd'", status=1)
    unquoted = said("sql", "SELECT image/height FROM 'd'", status=1)
    assert 'double quotes in SQL: "image/height"' in unquoted and "width" not in unquoted
    assert "single quotes: 'png'" in said("head", "d", "--where", '"image/format" = "png"', status=1)
    assert "did you mean year?" in said("head", "d", "--where", '5 = "yaer"', status=1)
    with pytest.raises(tfarrow.Error, match="image/format, image/height, image/width"):
        tfarrow.loader("d", batch_size=1, decode={"image": tfarrow.Image((2, 2))})


@pytest.mark.parametrize("path", ["d/a.tfrecord", "/d/a", "s3://bucket/a", "a.tfrecord", "d"])
def test_a_path_without_quotes_gets_them_in_a_hint(said, path):
    assert f"FROM '{path}'" in said("sql", f"SELECT * FROM {path} LIMIT 1", status=1)


def test_a_url_with_one_slash_is_not_taken_for_a_folder(said, tmp_path):
    assert "s3://plain/taxi/" in said("head", "s3:/plain/taxi/", status=2)
    assert "gs://plain/a.csv" in said("convert", "d", "-o", "gs:/plain/a.csv", status=2)
    assert not (tmp_path / "gs:").exists()


@pytest.mark.parametrize("name", ["part.tfrecord", "part.tfrecord.gz", "part-00000-of-00001", "part-0"])
def test_the_glob_that_leaves_out_converted_copies_works(said, name):
    for day in (1, 2):
        tfarrow.write(ROWS, f"raw/day={day}/{name}", format="tfrecord")
    said("convert", "raw", "-o", "raw/out/")
    error = said("schema", "raw", status=1)
    assert "converted copy" in error
    assert tfarrow.read(re.search(r"as '(.*)'", error)[1])["day"].to_pylist() == [1, 1, 2, 2]


def test_a_null_for_tfds_has_a_way_out_for_all_columns(said):
    pq.write_table(pa.table({"a": [None] + [1] * 20_000, "b": [1] * 20_000 + [None]}), "t.parquet")
    error = said("convert", "t.parquet", "--format", "tfds", "-o", "out/", status=1)
    assert "Later rows may have NULLs in more columns" in error and "`--format tfrecord`" in error


def test_notes_tell_nothing_that_is_plain(said, tmp_path):
    for name in ("schema.pbtxt", "README.md", "LICENSE"):
        (tmp_path / "d" / name).write_text("# words\n")
    assert said("head", "d") == ""
    for split in ("train", "test"):
        tfarrow.write(ROWS, f"s/{split}.tfrecord")
    assert "paths say" not in said("convert", "s", "--splits", "a=50,b=50", "-o", "new/part@2.tfrecord")


def test_the_size_of_an_image_is_one_pair():
    with pytest.raises(tfarrow.UsageError, match=r"Image\(\(224, 224\)"):
        tfarrow.Image(24, 24)


def test_short_help_names_the_options_of_the_guide(command):
    text = command("convert", "-h").stdout.decode()
    assert all(flag in text for flag in ("--splits", "--shuffle", "--exclude", "--skip-existing"))
