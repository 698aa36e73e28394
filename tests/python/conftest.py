"""Checks of the binary against other programs. TFARROW names the binary; .ci/run sets everything up."""

import concurrent.futures
import multiprocessing
import os
import subprocess

import pytest
from launch import KEY_VARIABLE
from rows import ROWS, encode
from standin import NO_METADATA, StandIn
from stores import seaweedfs

os.environ.update(NO_METADATA)


@pytest.fixture(scope="session")
def binary():
    return os.path.abspath(os.environ["TFARROW"])


@pytest.fixture(scope="session", autouse=True)
def cluster_key(tmp_path_factory):
    """The file of the key that the tests' clusters and clients share, so that none touches the user's own."""
    path = tmp_path_factory.mktemp("key") / "cluster.key"
    os.environ[KEY_VARIABLE] = str(path)
    return path


@pytest.fixture(scope="session", autouse=True)
def column_cache(tmp_path_factory):
    """Keeps this process and its children from the user's own cache. `command` has a home of its own instead."""
    os.environ["TFARROW_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def command(binary, cluster_key, tmp_path):
    """Runs the binary in the test's folder, with no credentials or proxies but those in `env`.

    A variable or a `status` of None is left out.
    """

    def run(*arguments, status=0, env=None, stdin=None):
        command = [binary, *map(str, arguments)]
        env = NO_METADATA | {"HOME": str(tmp_path), KEY_VARIABLE: str(cluster_key)} | (env or {})
        env = {name: value for name, value in env.items() if value is not None}
        done = subprocess.run(command, cwd=tmp_path, env=env, input=stdin, capture_output=True, timeout=300)
        assert status in (None, done.returncode), done.stderr.decode()
        return done

    return run


@pytest.fixture(scope="module")
def apart():
    """Runs a function in another process, so that TensorFlow's threads meet no test that forks."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as bucket:
        yield bucket


@pytest.fixture
def store():
    with StandIn() as running:
        yield running


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for shard in range(4):
        (folder / f"part-{shard}").write_bytes(b"".join(map(encode, ROWS[shard * 5000 : shard * 5000 + 5000])))
    return folder


@pytest.fixture
def put(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)

    return write
