"""Servers for S3 and for Azure on loopback, and what tests of buckets share."""

import base64
import contextlib
import json
import shutil
import socket
import subprocess
import time

import pyarrow.fs
import pytest
from launch import free_port
from standin import NO_METADATA
from workloads import entry, example, frame, ints

KEY, SECRET = "test-access-key", "test-secret-key"
AS_IDS = ["--columns", "id", "-o", "-", "--format", "jsonl"]


def rows(ids):
    return b"".join(frame(example([entry("id", ints([n]))])) for n in ids)


def ids(done):
    return [json.loads(line)["id"] for line in done.stdout.splitlines()]


class Bucket:
    def __init__(self, port):
        self.port = port
        self.files = pyarrow.fs.S3FileSystem(
            access_key=KEY,
            secret_key=SECRET,
            region="us-east-1",
            endpoint_override=f"http://127.0.0.1:{port}",
            allow_bucket_creation=True,
        )

    def env(self, port=None, **changes):
        endpoint = {"AWS_ENDPOINT": f"http://127.0.0.1:{port or self.port}", "AWS_ALLOW_HTTP": "true"}
        return NO_METADATA | endpoint | {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET} | changes

    def put(self, path, content):
        with self.files.open_output_stream(path, compression=None) as out:
            out.write(content)

    def names(self, folder):
        found = self.files.get_file_info(pyarrow.fs.FileSelector(folder, recursive=True, allow_not_found=True))
        return sorted(info.path.removeprefix(folder + "/") for info in found if info.is_file)


@contextlib.contextmanager
def seaweedfs(folder):
    owner = {
        "name": "owner",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    everyone = {"name": "anonymous", "actions": ["Read:public", "List:public", "Read:open", "List:open", "Write:open"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [owner, everyone]}))
    names = [f"{service}.port{suffix}" for service in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")]
    ports = [free_port() for _ in names]
    command = [shutil.which("weed"), "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={folder}"]
    command += [f"-s3.config={folder}/s3.json", "-master.volumeSizeLimitMB=256", "-volume.max=64"]
    command += ["-s3.port.iceberg=0", "-master.telemetry=false"]
    command += [f"-{name}={port}" for name, port in zip(names, ports, strict=True)]
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(command, cwd=folder, env={}, stdout=log, stderr=log)
    try:
        bucket = Bucket(ports[0])
        for _ in range(60):
            with contextlib.suppress(OSError):
                socket.create_connection(("127.0.0.1", ports[0])).close()
                for name in ("data", "public", "open"):
                    bucket.files.create_dir(name)
                bucket.put("data/ready", b"ready")
                break
            time.sleep(1)
        else:
            pytest.fail((folder / "log").read_text())
        yield bucket
    finally:
        server.kill()
        server.wait()


@contextlib.contextmanager
def azurite(folder):
    """Gives the environment for its container `open`, and pyarrow's client."""
    port, key = free_port(), base64.b64encode(SECRET.encode()).decode()
    command = [shutil.which("node"), shutil.which("azurite-blob"), "--blobHost=127.0.0.1", f"--blobPort={port}"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry", "--silent"]
    env = {"AZURITE_ACCOUNTS": f"account:{key}"}
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert any("successfully listens" in line for line in server.stdout)
            files = pyarrow.fs.AzureFileSystem(
                "account",
                account_key=key,
                blob_storage_authority=f"127.0.0.1:{port}",
                blob_storage_scheme="http",
                dfs_storage_authority=f"127.0.0.1:{port}",
                dfs_storage_scheme="http",
            )
            files.create_dir("open")
            login = {"AZURE_STORAGE_ACCOUNT_NAME": "account", "AZURE_STORAGE_ACCOUNT_KEY": key}
            yield login | {"AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{port}/account"}, files
        finally:
            server.kill()
