"""Random plans give the same rows on every road, and the same as a plain model of them."""

import functools
import gzip
import os
import pickle
import random
import shutil

import duckdb
import launch
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tfarrow
from rows import plain
from workloads import blobs, entry, example, frame, ints

pytestmark = pytest.mark.filterwarnings("ignore::tfarrow.Note")

FIRST, LAST = map(int, os.environ.get("TFARROW_PLANS", "0:40").split(":"))
# The sample for the schema is about 16 MiB, so it misses the end of the last file.
SIZES = {"day=1/a": 40, "day=1/b": 0, "day=2/c": 25, "day=3/d": 400}
PADDING = b"\xff" * 50_000
LATE_FROM = 455


def table():
    """Each row as the model has it: its file, its number in the table, and its values."""
    files = [name for name, size in SIZES.items() for _ in range(size)]
    for n, name in enumerate(files):
        values = {
            "id": n,
            "late": 7 * n if n >= LATE_FROM else None,
            "pad": PADDING,
            "xs": [10 * n + k for k in range(n % 4)],
            "ys": [n, -n],
            "day": int(name[4]),
        }
        yield {"file": name, "number": n, "values": values}


def encode(values):
    features = {"id": ints([values["id"]]), "pad": blobs(values["pad"]), "xs": ints(values["xs"])}
    features |= {"ys": ints(values["ys"])} | ({} if values["late"] is None else {"late": ints([values["late"]])})
    return frame(example([entry(*pair) for pair in features.items()]))


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("plans")
    for name in SIZES:
        content = b"".join(encode(row["values"]) for row in table() if row["file"] == name)
        for folder, stored in {"plain": content, "zipped": gzip.compress(content, 1)}.items():
            (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            (root / folder / name).write_bytes(stored)
    return root


@pytest.fixture(scope="module")
def cached_folders(folders):
    """Copies of the folders, for each state of the column cache."""
    # For how many files the cache has `id`.
    uses = {"full": 3, "full and zipped": 3, "one column": 3, "partial": 2, "stale": 1}
    for name in uses:
        shutil.copytree(folders / ("zipped" if "zipped" in name else "plain"), folders / name)
    tfarrow.cache(folders / "full")
    tfarrow.cache(folders / "full and zipped")
    tfarrow.cache(folders / "one column", columns="id")
    tfarrow.cache([folders / "partial/day=1/a", folders / "partial/day=2/c"])
    # These two are cached with their records in another order, and then get the right ones and their old times.
    for name in ("day=1/a", "day=3/d"):
        rows = [row for row in table() if row["file"] == name]
        (folders / "stale" / name).write_bytes(b"".join(encode(row["values"]) for row in rows[::-1]))
    tfarrow.cache(folders / "stale")
    for name in ("day=1/a", "day=3/d"):
        before = (folders / "stale" / name).stat()
        shutil.copyfile(folders / "plain" / name, folders / "stale" / name)
        os.utime(folders / "stale" / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    for name, use in uses.items():
        assert (
            f"from the cache: the columns for {use} of 3 files" in tfarrow.open(folders / name, columns="id").explain()
        )
    return [folders / name for name in uses]


@pytest.fixture(scope="module")
def cluster(binary, tmp_path_factory):
    env = {"TFARROW_CACHE": os.environ["TFARROW_CACHE"]}
    with launch.cluster(binary, tmp_path_factory.mktemp("cluster"), env) as running:
        running.add_executor()
        yield running


def splitmix(state, nth):
    z = (state + (nth + 1) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def keyed(rows, seed, purpose):
    return [(splitmix(splitmix(seed, purpose), n), row) for n, row in enumerate(rows)]


class Model:
    """Draws steps, and does each to a list of dictionaries."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rows = list(table())
        self.columns = list(self.rows[0]["values"])
        self.lists = ["xs", "ys"]
        self.steps = []
        self.numbered = []
        draws = [self.where, self.where, self.set, self.select, self.exclude, self.unnest]
        draws += [self.sample, self.pick, self.shuffle, self.limit, self.shard]
        for _ in range(self.random.randrange(6)):
            self.random.choice(draws)()
        if "pad" in self.columns and len(self.columns) > 1:
            self.drop("pad")
        self.rows = [{name: row["values"][name] for name in self.columns} for row in self.rows]

    def apply(self, data):
        for method, *arguments in self.steps:
            data = getattr(data, method)(*arguments)
        return data

    def number(self):
        return self.random.choice([name for name in self.columns if name not in [*self.lists, "pad"]])

    def keep(self, step, rows):
        self.steps.append(step)
        self.numbered.append(step[0])
        self.rows = rows

    def where(self):
        name, modulus = self.number(), self.random.randrange(2, 5)
        passing = [row for row in self.rows if (value := row["values"][name]) is None or value % modulus]
        self.steps.append(("where", f"{name} IS NULL OR {name} % {modulus} <> 0"))
        self.rows = passing

    def set(self):
        source = self.number()
        name = self.random.choice([self.number(), f"made{len(self.steps)}"])
        self.steps.append(("set", {name: f"{source} + 3"}))
        self.columns += [name] * (name not in self.columns)
        for row in self.rows:
            row["values"] = row["values"] | {name: None if row["values"][source] is None else row["values"][source] + 3}

    def select(self):
        self.columns = list(dict.fromkeys([self.number(), *self.random.choices(self.columns, k=3)]))
        self.steps.append(("select", list(self.columns)))

    def exclude(self):
        stays = self.number()
        if others := [name for name in self.columns if name != stays]:
            self.drop(self.random.choice(others))

    def drop(self, name):
        self.columns.remove(name)
        self.steps.append(("exclude", name))

    def unnest(self):
        if not (lists := [name for name in self.lists if name in self.columns]):
            return
        name = self.random.choice(lists)
        self.lists.remove(name)
        self.steps.append(("unnest", name))
        numbers = [] if "_row" in self.columns and not self.is_set("_row") else [self.free("_row")]
        index = self.free("_index")
        self.columns += [*numbers, index]
        self.rows = [
            row | {"values": row["values"] | {name: item, index: nth} | dict.fromkeys(numbers, row["number"])}
            for row in self.rows
            for nth, item in enumerate(row["values"][name])
        ]

    def is_set(self, name):
        return any(step[0] == "set" and name in step[1] for step in self.steps)

    def free(self, name):
        return self.free(name + "_") if name in self.columns else name

    def sample(self):
        seed, rows = self.random.randrange(9), self.random.randrange(200)
        pairs = keyed(self.rows, seed, 0)
        if self.random.random() < 0.5:
            return self.keep(("sample", "25%", seed), [row for key, row in pairs if key < 2**62])
        smallest = set(sorted(key for key, _ in pairs)[:rows])
        self.keep(("sample", rows, seed), [row for key, row in pairs if key in smallest])

    def pick(self):
        numbers = self.random.choices(range(len(self.rows)), k=30) if self.rows else []
        self.keep(("pick", numbers), [dict(self.rows[n]) for n in numbers])

    def shuffle(self):
        seed = self.random.randrange(9)
        self.keep(("shuffle", seed), [row for _, row in sorted(keyed(self.rows, seed, 1), key=lambda pair: pair[0])])

    def limit(self):
        rows = self.random.choice([0, 1, 50, 300, 10**6])
        self.keep(("limit", rows), self.rows[:rows])

    def shard(self):
        # Before a pick or a limit, the shards are any parts that have each row once. Another test has those.
        if set(self.numbered) - {"shuffle"}:
            self.keep(("shard", 1, 3), self.rows[1::3])


def as_lists(batches, columns):
    rows = []
    for batch in batches:
        for n in range(len(batch[columns[0]])):
            lengths = {name: batch[f"{name}_length"][n] for name in columns if f"{name}_length" in batch}
            values = {name: batch[name][n].tolist() for name in columns}
            rows.append({name: value[: lengths[name]] if name in lengths else value for name, value in values.items()})
    return rows


def in_any_order(rows):
    return sorted(map(repr, rows))


def read_folder(folder, columns):
    """The rows of the files in the order of their names, with what the folders say."""
    rows = []
    for path in sorted(folder.rglob("*.parquet")):
        keys = {key: int(value) for key, value in (part.split("=") for part in path.parts if "=" in part)}
        stored = pq.ParquetFile(path).read().to_pylist()
        rows += [{name: (keys | row)[name] for name in columns} for row in stored]
    return rows


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_every_road_gives_the_rows_of_the_model(seed, folders, cluster, tmp_path):
    model = Model(seed)
    expected = model.rows
    print(model.steps)

    data = model.apply(tfarrow.open(folders / "plain", threads=1 + seed % 3))
    assert data.columns == model.columns and data.count() == len(expected) and data.explain()
    assert [row for batch in data for row in batch.to_pylist()] == expected
    rows = data.rows()
    assert plain(rows[:]) == expected and plain(pickle.loads(pickle.dumps(rows))[::-2]) == expected[::-2]
    assert in_any_order(duckdb.sql("FROM data").to_arrow_table().to_pylist()) == in_any_order(expected)
    parts = [row for index in range(3) for row in data.shard(index, 3).to_arrow().to_pylist()]
    assert in_any_order(parts) == in_any_order(expected)
    assert tfarrow.inspect(data)["records"] == len(expected)

    zipped = model.apply(tfarrow.open(folders / "zipped"))
    assert pickle.loads(pickle.dumps(zipped)).to_arrow().to_pylist() == expected
    filled = [{name: -1 if value is None else value for name, value in row.items()} for row in expected]
    can_be_read_through = model.numbered in ([], ["sample"], ["limit"])
    for each in [data] + [zipped] * can_be_read_through:
        assert as_lists(tfarrow.loader(each, batch_size=64, fill=-1), model.columns) == filled

    # From here on the schema is from a sample, so these have to start again for the late feature.
    # A run that never comes to that feature has no column for it.
    wanted = [name for name in model.columns if name != "late" or any(row[name] is not None for row in expected)]
    for place in ({}, {"cluster": cluster.address}):
        sampled = model.apply(tfarrow.open(folders / "plain", infer="sample", **place))
        same = [{name: row[name] for name in wanted} for row in expected]
        assert sampled.to_arrow().select(wanted).to_pylist() == same
        result = tfarrow.sql("CREATE VIEW v AS FROM t; FROM v", tables={"t": sampled}, **place).to_arrow()
        assert in_any_order(result.select(wanted).to_pylist()) == in_any_order(same)
        output = tmp_path / f"out{len(place)}"
        assert sampled.write(f"{output}/", format="parquet") == len(expected)
        assert read_folder(output, wanted) == same


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_no_state_of_the_cache_changes_the_rows(seed, cached_folders, cluster, tmp_path):
    model = Model(seed)
    expected = model.rows
    print(model.steps)

    for folder in cached_folders:
        data = model.apply(tfarrow.open(folder, threads=1 + seed % 3))
        assert data.columns == model.columns and data.count() == len(expected)
        assert data.to_arrow().to_pylist() == expected

    # The other roads take the states in turns.
    folder = cached_folders[seed % len(cached_folders)]
    data = model.apply(tfarrow.open(folder))
    assert in_any_order(duckdb.sql("FROM data").to_arrow_table().to_pylist()) == in_any_order(expected)
    parts = [row for index in range(3) for row in data.shard(index, 3).to_arrow().to_pylist()]
    assert in_any_order(parts) == in_any_order(expected)
    assert data.write(f"{tmp_path}/", format="parquet") == len(expected)
    assert read_folder(tmp_path, model.columns) == expected
    if seed % 4 == 0:
        assert model.apply(tfarrow.open(folder, cluster=cluster.address)).to_arrow().to_pylist() == expected
    if "zipped" not in folder.name:
        assert plain(data.rows()[:]) == expected


def test_the_sample_misses_the_late_feature(folders):
    assert "late" not in tfarrow.open(folders / "plain", infer="sample").columns


def test_a_step_changes_no_earlier_data_set_and_the_keywords_are_its_short_form(folders):
    data = tfarrow.open(folders / "plain")
    chained = data.unnest("ys").where("ys > 0").sample(30, 4).shuffle(4).limit(9).set(z="id + 1").select("z", "ys")
    options = {"unnest": "ys", "where": "ys > 0", "sample": 30, "shuffle": True, "seed": 4, "limit": 9}
    short = tfarrow.read(folders / "plain", **options, set={"z": "id + 1"}, columns=["z", "ys"])
    assert chained.to_arrow() == short and len(short) == 9 and data.count() == sum(SIZES.values())
    with pytest.raises(tfarrow.QueryError, match='no column "id"'):
        data.exclude("id").where("id > 3")


def test_a_filter_sees_only_the_rows_that_the_one_before_it_passes(folders):
    data = tfarrow.open(folders / "plain").where("id <> 0").where("12 / id >= 4").select("id")
    assert data.to_arrow()["id"].to_pylist() == [1, 2, 3]


def test_a_filter_after_a_shard_moves_no_row_to_another(folders):
    data = tfarrow.open(folders / "plain", columns=["id", "day"])
    for index in range(3):
        own = [row for row in data.shard(index, 3).to_arrow().to_pylist() if row["day"] == 3]
        assert data.shard(index, 3).where("day = 3").to_arrow().to_pylist() == own


def test_rows_that_a_random_column_chooses_are_not_taken_by_number(folders):
    for folder in ("plain", "zipped"):
        data = tfarrow.open(folders / folder, columns="id")
        for drawn in (data.set(r="random()").where("r < 0.5"), data.where("random() < 0.5")):
            for use in (drawn.rows, functools.partial(tfarrow.loader, drawn, batch_size=4)):
                with pytest.raises(tfarrow.UsageError, match="random values"):
                    use()


def test_the_functions_go_on_from_a_data_set(folders, tmp_path):
    data = tfarrow.open(folders / "plain", columns="id").limit(10)
    assert tfarrow.convert(data, tmp_path / "a.parquet", where="id > 7") == 2
    tables = [pq.read_table(tmp_path / "a.parquet"), tfarrow.read(data, where="id > 7")]
    assert [table["id"].to_pylist() for table in tables] == [[8, 9], [8, 9]]
    assert tfarrow.open(data, limit=20).count() == 10
    with pytest.raises(tfarrow.UsageError, match="option of `tfarrow.open`"):
        tfarrow.read(data, lists=True)


def test_only_the_chosen_members_and_files_are_read(folders):
    episodes = tfarrow.open(os.path.join(os.path.dirname(__file__), "../fixtures/tfds"))
    [member] = [f"objects.{field.name}" for field in episodes.schema.field("objects").type.value_type][-1:]
    assert episodes.select(member).explain().splitlines()[0].endswith(f": {member}")
    assert tfarrow.open(folders / "plain").where("day = 2").limit(3).select("id").explain().splitlines() == [
        "scan 1 of 3 files (tfrecord): id",
        "  where day = 2",
        "  limit 3",
    ]


def test_frames_take_the_options_that_files_do():
    frame = pa.table({"id": range(10), "x": range(10)})
    assert tfarrow.inspect(frame, where="id >= 4", limit=5, exclude="x")["records"] == 5
    assert tfarrow.compare(frame, frame, where="id < 3", set={"x": "0"})["shared_rows"] == 3


def test_python_lists_every_writing_option():
    listed = {*tfarrow._arguments.WriteOptions.__annotations__, "record", "type"}
    assert listed == set(tfarrow._native.write_option_names())


def test_a_view_of_a_path_starts_again_for_a_late_feature(folders, command, tmp_path):
    script = f"CREATE VIEW a AS FROM '{folders}/plain'; CREATE VIEW b AS SELECT * EXCLUDE (pad) FROM a; FROM b"
    command("sql", script, "-o", "all.parquet")
    late = [row["values"]["late"] for row in table()]
    assert pq.read_table(tmp_path / "all.parquet").sort_by("id")["late"].to_pylist() == late


def test_a_bad_pair_of_options_is_refused_before_the_input_is_opened(command):
    for pair in (["--extract", "x", "--splits", "a=50,b=50"], ["--skip-existing", "--shuffle"], ["--by", "id"]):
        assert b"absent" not in command("convert", "absent", "-o", "out/", *pair, status=2).stderr


def test_no_item_changes_its_split_when_a_record_is_added(tmp_path):
    def splits(ids):
        records, output = tmp_path / f"{len(ids)}.tfrecord", tmp_path / f"{len(ids)}"
        tfarrow.write(pa.table({"id": ids, "xs": [[n, -n, 1] for n in ids]}), records)
        tfarrow.convert(records, f"{output}/", unnest="xs", splits={"train": 50, "test": 50})
        return {(row["id"], row["split"]) for row in pq.read_table(output).to_pylist()}

    before = splits(list(range(1, 100)))
    assert len(before) == 99 and len({split for _, split in before}) == 2
    assert before < splits(list(range(100)))


def test_the_folders_do_not_say_an_excluded_key(folders, tmp_path):
    tfarrow.convert(folders / "plain", f"{tmp_path}/", exclude=["day", "pad"])
    written = pq.read_table(tmp_path)
    assert "day" not in written.column_names and len(written) == sum(SIZES.values())


def test_no_output_replaces_a_script_or_what_a_table_was_made_of(command, tmp_path):
    files = {"in.csv": "x\n1\n", "script.csv": "SELECT 2 AS x"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command("sql", "CREATE TABLE t AS FROM 'in.csv'; SELECT x + 1 FROM t", "-o", "in.csv", "--overwrite", status=1)
    command("sql", "-f", "script.csv", "-o", "script.csv", "--overwrite", status=1)
    assert {name: (tmp_path / name).read_text() for name in files} == files
