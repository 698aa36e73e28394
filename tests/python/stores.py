"""An S3 server on loopback."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time

import pyarrow.fs
import pytest

KEY, SECRET = "test-access-key", "test-secret-key"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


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
        return endpoint | {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET} | changes

    def put(self, path, content):
        with self.files.open_output_stream(path, compression=None) as out:
            out.write(content)

    def names(self, folder):
        found = self.files.get_file_info(pyarrow.fs.FileSelector(folder, recursive=True, allow_not_found=True))
        return sorted(info.path.removeprefix(folder + "/") for info in found if info.is_file)


@contextlib.contextmanager
def seaweedfs(folder):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    owner = {
        "name": "owner",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    everyone = {"name": "anonymous", "actions": ["Read:public", "List:public"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [owner, everyone]}))
    names = [f"{service}.port{suffix}" for service in ("s3", "master", "volume", "filer") for suffix in ("", ".grpc")]
    ports = free_ports(len(names))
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
                for name in ("data", "public"):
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
