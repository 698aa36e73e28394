"""Processes of a cluster work together only if they agree on everything that they send."""

import contextlib
import hashlib
import re
import socket
import threading
from pathlib import Path

import launch

CRATES = Path(__file__).parents[2] / "crates"
DECLARATION = CRATES / "dataset/src/tasks/mod.rs"
DECLARED = re.search(r'WIRE_FORMAT.*"([0-9a-f]{12})"', DECLARATION.read_text())[1]
# A type that can be decoded, from its `derive` to its end.
SENT_TYPE = re.compile(r"^#\[derive\([^)]*\b(?:Deserialize|Message)\b.*?(?:^}|\);)$", re.MULTILINE | re.DOTALL)
WRITTEN_BY_HAND = ["dataset/src/portable.rs", "cluster/src/protocol.rs"]


def digest(definitions):
    code = sorted(re.sub(r"//.*|pub(\(\w+\))? |\s", "", definition) for definition in definitions)
    return hashlib.sha256("".join(code).encode()).hexdigest()[:12]


def test_the_declared_wire_format_is_that_of_the_types():
    types = [found for path in CRATES.glob("*/src/**/*.rs") for found in SENT_TYPE.findall(path.read_text())]
    for name in ("struct Job ", "enum Duty ", "struct ReadOptions ", "struct Error(", "struct Audit "):
        assert sum(name in definition for definition in types) == 1
    actual = digest(types + [(CRATES / path).read_text() for path in WRITTEN_BY_HAND])
    assert actual == DECLARED, f"what is sent has changed: write {actual} into WIRE_FORMAT in {DECLARATION}"


def forward(source, sink):
    with contextlib.suppress(OSError):
        while received := source.recv(1 << 16):
            sink.sendall(received.replace(DECLARED.encode(), b"f" * 12))


def pose_as_another_build(listener, port):
    with contextlib.suppress(OSError):
        while True:
            caller, scheduler = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            for ends in ((caller, scheduler), (scheduler, caller)):
                threading.Thread(target=forward, args=ends, daemon=True).start()


def test_a_scheduler_of_the_same_version_and_another_wire_format_is_refused(binary, command, tmp_path):
    with launch.cluster(binary, tmp_path, {}) as cluster, socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=pose_as_another_build, args=(listener, cluster.port), daemon=True).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        command("sql", "SELECT 1", "--cluster", cluster.address)
        client = ["sql", "SELECT 1", "--cluster", address]
        executor = ["executor", "--scheduler", address, "--port", launch.free_port()]
        for arguments in (client, executor):
            complaint = command(*arguments, status=2).stderr.decode()
            assert "another build of tfarrow" in complaint and "+ffffffffffff" in complaint
        listener.shutdown(socket.SHUT_RDWR)
