"""Buckets, against SeaweedFS on loopback, and a plain web server."""

import contextlib
import functools
import gzip
import http.client
import http.server
import json
import random
import signal
import subprocess
import threading
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stores import AS_IDS, KEY, ids, rows
from workloads import blobs, entry, example, frame, ints

BLOBS = [random.Random(n).randbytes(500_000) for n in range(80)]


def large():
    return b"".join(frame(example([entry("id", ints([n])), entry("blob", blobs(b))])) for n, b in enumerate(BLOBS))


@pytest.fixture(scope="module", autouse=True)
def large_object(s3):
    s3.put("data/large", large())


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_more_objects_than_one_listing_holds(command, s3):
    def put(n):
        s3.put(f"data/many/k={n // 1100}/part-{n:04}", (gzip.compress if n % 2 else bytes)(rows([n])))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, range(1120)))
    s3.put("data/many/_SUCCESS", b"")
    assert ids(command("convert", "s3://data/many", *AS_IDS, env=s3.env())) == list(range(1120))
    assert ids(command("convert", "s3://data/m?ny/*/part-110[01]", *AS_IDS, env=s3.env())) == [1100, 1101]
    query = "SELECT count(id) AS id FROM 's3://data/many/' WHERE k = 1"
    assert ids(command("sql", query, "--format", "jsonl", env=s3.env())) == [20]


def test_a_folder_in_a_bucket_follows_the_rules_of_one_on_disk(command, s3):
    files = {"0.tfrecord": rows([0]), "_a": rows([1]), "_temporary/b": rows([9]), "vocabulary": b"cat\ndog\n"}
    for name, content in files.items():
        s3.put(f"data/mixed/{name}", content)
    for inputs in (["s3://data/mixed"], ["s3://data/mixed/*"], ["s3://data/mixed", "s3a://data/mixed/_a"]):
        done = command("convert", *inputs, *AS_IDS, env=s3.env())
        assert ids(done) == [0, 1] and b"passed over 1 other file" in done.stderr
    s3.put("data/mixed/1.tfrecord", b"<Error>NoSuchKey</Error>")
    assert b"1.tfrecord" in command("convert", "s3://data/mixed", *AS_IDS, env=s3.env(), status=1).stderr


def test_a_proto_file_and_its_imports_are_read_from_a_bucket(command, s3):
    sources = {
        "own/demo/row.proto": 'import "demo/unit.proto"; import "id.proto"; message Row { Id id = 1; Unit unit = 2; }',
        "own/demo/unit.proto": "enum Unit { NONE = 0; METRE = 1; }",
        "others/id.proto": "message Id { int64 number = 1; }",
    }
    for name, source in sources.items():
        s3.put(f"data/protos/{name}", f'syntax = "proto3"; {source}'.encode())
    s3.put("data/protos/rows", frame(b"\x0a\x02\x08\x07\x10\x01"))
    reading = ["convert", "s3://data/protos/rows", "-o", "-", "--format", "jsonl", "--proto"]
    proto = "s3://data/protos/own/demo/row.proto"
    done = command(*reading, proto, "--proto-path", "s3://data/protos/others", env=s3.env())
    assert json.loads(done.stdout) == {"id": {"number": 7}, "unit": "METRE"}
    assert b"`--proto-path` adds a folder" in command(*reading, proto, env=s3.env(), status=1).stderr
    assert b"row.protos: no such file" in command(*reading, f"{proto}s", env=s3.env(), status=1).stderr


def flat_bucket(objects):
    """A bucket in which an object can have a folder's name, as on Azure. SeaweedFS refuses that."""

    class Bucket(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urllib.parse.urlsplit(self.path)
            prefix = urllib.parse.parse_qs(url.query).get("prefix")
            body = listing(prefix[0]) if prefix else objects.get(url.path.removeprefix("/data/"))
            is_range = bool(body) and "Range" in self.headers
            self.send_response_only(404 if body is None else 206 if is_range else 200)
            self.send_header("Content-Length", str(len(body or b"")))
            self.send_header("ETag", '"1"')
            if is_range:
                self.send_header("Content-Range", f"bytes 0-{len(body) - 1}/{len(body)}")
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body or b"")

        do_HEAD = do_GET

    def listing(prefix):
        entries = set()
        for key in (key for key in objects if key.startswith(prefix)):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            file = f"<Key>{key}</Key><Size>{len(objects[key])}</Size><LastModified>2020-01-01T00:00:00Z</LastModified>"
            folder = f"<Prefix>{prefix}{name}/</Prefix>"
            entries.add(f"<CommonPrefixes>{folder}</CommonPrefixes>" if slash else f"<Contents>{file}</Contents>")
        return f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode()

    return serving(Bucket)


def test_an_empty_object_marks_a_folder_only_if_there_is_one(command, s3, tmp_path):
    pq.write_table(pa.table({"id": [7, 8]}), tmp_path / "t.parquet")
    marks = dict.fromkeys(["marked", "marked/t.parquet", "empty"], b"")
    with flat_bucket(marks | {"marked/t.parquet/0.parquet": (tmp_path / "t.parquet").read_bytes()}) as port:
        for name, count in {"marked": 2, "marked/t.parquet": 2, "empty": 0}.items():
            query = f"SELECT count(*) AS id FROM 's3://data/{name}'"
            assert ids(command("sql", query, "--format", "jsonl", env=s3.env(port))) == [count]


def test_tfds_shards_in_a_bucket_are_held_to_their_metadata(command, s3):
    splits = [{"name": "train", "shardLengths": ["2"]}, {"name": "test", "shardLengths": ["1"]}]
    s3.put("data/toy/dataset_info.json", json.dumps({"name": "toy", "splits": splits}).encode())
    s3.put("data/toy/toy-train.tfrecord-00000-of-00001", rows([0]))
    report = json.loads(command("check", "s3://data/toy", "--json", env=s3.env(), status=1).stdout)
    assert [finding["file"] for finding in report["findings"]] == [
        f"s3://data/toy/toy-{split}.tfrecord-00000-of-00001" for split in ("train", "test")
    ]
    for inputs in ("s3://data/toy/*-train*", "s3://data/toy/toy-train.tfrecord@1"):
        assert b"lists 2 records" in command("convert", inputs, *AS_IDS, env=s3.env(), status=1).stderr


@pytest.mark.parametrize("extension", ["parquet", "arrow", "arrows"])
def test_tables_of_many_ranges_are_read_from_a_bucket(command, s3, tmp_path, extension):
    command("convert", "s3://data/large", "-o", f"s3://data/tables/large.{extension}", env=s3.env())
    command("convert", f"s3://data/tables/large.{extension}", "-o", "back.parquet", env=s3.env())
    assert pq.read_table(tmp_path / "back.parquet")["blob"].to_pylist() == BLOBS


def test_training_logs_are_read_by_run(command, s3):
    from tensorboardX.proto.event_pb2 import Event

    for step, run in enumerate(["", "a/train/"]):
        event = Event(wall_time=1.0, step=step, summary={"value": [{"tag": "loss", "simple_value": 0.5}]})
        s3.put(f"data/runs/{run}events.out.tfevents.1", frame(event.SerializeToString()))
    s3.put("data/runs/a/model.ckpt", b"weights, and not a record")
    query = "SELECT run, step, value FROM tb_scalars('s3://data/runs') ORDER BY step"
    done = command("sql", query, "--format", "csv", env=s3.env())
    assert done.stdout.split() == [b"run,step,value", b".,0,0.5", b"a/train,1,0.5"]


def test_a_multipart_upload_reads_back(command, s3):
    command("convert", "s3://data/large", "-o", "s3://data/up/large.parquet", env=s3.env())
    assert s3.files.get_file_info("data/up/large.parquet").size > 32 << 20
    assert pq.read_table("data/up/large.parquet", filesystem=s3.files)["blob"].to_pylist() == BLOBS
    assert ids(command("convert", "s3://data/up/", *AS_IDS, env=s3.env())) == list(range(80))


def test_output_is_whole_or_absent_and_replaces_nothing_unasked(command, s3, tmp_path):
    for name, content in {"a": rows([1]), "b": rows([2]), "c": rows([3, 4])[:-3]}.items():
        (tmp_path / name).write_bytes(content)
    command("convert", "a", "b", "c", "-o", "s3://data/out/", env=s3.env(), status=1)
    assert s3.names("data/out") == []
    command("convert", "a", "b", "-o", "s3://data/out/", env=s3.env())
    assert b"--overwrite" in command("convert", "a", "-o", "s3://data/out/", env=s3.env(), status=1).stderr
    done = command("convert", "b", "-o", "s3://data/out/", "--overwrite", env=s3.env())
    assert s3.names("data/out") == ["a.parquet", "b.parquet"] and b"a.parquet" in done.stderr
    command("check", "c", "--salvage", "s3://data/saved", env=s3.env(), status=1)
    assert s3.files.open_input_stream("data/saved/c").read() == rows([3])


def test_a_bucket_loses_only_the_rest_of_a_series_and_a_leftover_marker_is_damage(command, s3, tmp_path):
    (tmp_path / "in").write_bytes(rows(range(6)))
    s3.put("data/series/notes.txt", b"mine")
    command("convert", "in", "-o", "s3://data/series/t@3", env=s3.env())
    s3.put("data/series/_TFARROW_UNFINISHED", b"t-00001-of-00003\n")
    assert b"not finished" in command("head", "s3://data/series/t@3", env=s3.env(), status=1).stderr
    command("convert", "in", "-o", "s3://data/series/t@2", env=s3.env(), status=1)
    command("convert", "in", "-o", "s3://data/series/t@2", "--overwrite", env=s3.env())
    assert s3.names("data/series") == ["notes.txt", "t-00000-of-00002", "t-00001-of-00002"]
    assert sorted(ids(command("convert", "s3://data/series/t@2", *AS_IDS, env=s3.env()))) == list(range(6))


def test_runs_at_once_leave_a_bucket_the_files_of_one(command, s3, tmp_path):
    def write(run):
        (tmp_path / str(run)).write_bytes(rows([run] * 20))
        command("convert", run, "-o", f"s3://data/race/t@{run}", "--overwrite", env=s3.env())

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, [3, 4, 5]))
    found = ids(command("convert", "s3://data/race/", *AS_IDS, env=s3.env()))
    assert found == [len(s3.names("data/race"))] * 20


def test_an_interrupted_upload_leaves_no_object(binary, s3):
    command = [binary, "convert", "-", "-o", "s3://data/stopped/x.arrow"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=s3.env()) as process:
        process.stdin.write(large())
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), s3.names("data/stopped")) == (130, [])


def cutting_proxy(s3, cuts, after_cut=lambda: None):
    """Passes requests on, and drops the connection halfway through the first `cuts` large bodies."""

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            upstream = http.client.HTTPConnection("127.0.0.1", s3.port)
            upstream.request(self.command, self.path, headers=dict(self.headers))
            reply = upstream.getresponse()
            body = reply.read()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            if len(body) > 1 << 20 and cuts:
                cuts.pop()
                body = body[: len(body) // 2]
                after_cut()
            with contextlib.suppress(ConnectionError):
                self.wfile.write(body)

        do_HEAD = do_GET

    return serving(Proxy)


def test_a_connection_cut_in_the_middle_of_an_object_is_resumed(command, s3, tmp_path):
    cuts = [True] * 9
    with cutting_proxy(s3, cuts) as port:
        command("convert", "s3://data/large", "-o", "out.parquet", env=s3.env(port))
    assert not cuts and pq.read_table(tmp_path / "out.parquet")["blob"].to_pylist() == BLOBS


def test_an_object_replaced_while_it_is_read_is_an_error(command, s3, tmp_path):
    s3.put("data/changing", large())
    with cutting_proxy(s3, [True], lambda: s3.put("data/changing", large() + rows([99]))) as port:
        done = command("convert", "s3://data/changing", "-o", "out.parquet", env=s3.env(port), status=1)
    assert b"s3://data/changing" in done.stderr and not list(tmp_path.iterdir())


def test_anonymous_reads_only_what_is_public(command, s3):
    s3.put("public/t-00000-of-00001", rows([5]))
    env = {name: value for name, value in s3.env().items() if "KEY" not in name}
    for spelling in ("s3://public/t-*", "s3://public/t@1"):
        assert ids(command("convert", spelling, "--anonymous", *AS_IDS, env=env)) == [5]
    assert b"403" in command("head", "s3://data/large", "--anonymous", env=env, status=1).stderr


def test_no_secret_appears_in_a_message(command, s3):
    env = s3.env(AWS_SECRET_ACCESS_KEY="wrong-secret", AWS_SESSION_TOKEN="session-token")
    for path in ("s3://data/large", "s3://data/many/*"):
        message = command("head", path, env=env, status=1).stderr.decode()
        assert "403" in message and not any(secret in message for secret in (KEY, "wrong-secret", "session-token"))


def test_a_web_server_is_read_and_its_urls_keep_their_secrets(command, tmp_path):
    (tmp_path / "t-00000-of-00002").write_bytes(large())
    (tmp_path / "t-00001-of-00002").write_bytes(gzip.compress(rows([80])))
    (tmp_path / "cut").write_bytes(rows([1, 2])[:-2])
    with serving(functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)) as port:
        site = f"http://user:password@127.0.0.1:{port}"
        assert ids(command("convert", f"{site}/t@2?signature=private", *AS_IDS)) == list(range(81))
        assert b"cannot list" in command("head", f"{site}/t-*", status=1).stderr
        for name in ("cut", "absent"):
            for arguments in (["head", "{}"], ["sql", "SELECT * FROM '{}'"], ["check", "{}"]):
                done = command(*(word.format(f"{site}/{name}?signature=private") for word in arguments), status=1)
                said = (done.stdout + done.stderr).decode()
                assert f"{port}/{name}" in said and "private" not in said and "password" not in said
