"""hf:// against a stand-in for the Hub, which redirects to another for the content."""

import json
import urllib.parse

import pytest
from standin import Reply, StandIn
from stores import AS_IDS, ids, rows
from workloads import blobs, entry, example, frame, ints

FILES = {
    "README.md": b"# A card",
    ".gitattributes": b"*.tfrecord filter=lfs",
    "data/train-00000-of-00002.tfrecord": rows([0, 1]),
    "data/train-00001-of-00002.tfrecord": rows([2]),
    "data/test 1%.tfrecord": rows([9]),
}


class Hub:
    """Has the data set `owner/name`, at `revision`. Each page of a listing has two entries."""

    def __init__(self, front, content):
        self.front, self.content, self.revision, self.token = front, content, "main", None
        front.interfere, content.objects = self.answer, dict(FILES)

    def env(self, **more):
        return {"HF_ENDPOINT": self.front.url + "/"} | more

    def answer(self, request):
        _, _, owner, name, verb, revision, *parts = request.raw_path.removeprefix("/api").split("/")
        path = urllib.parse.unquote("/".join(parts))
        if (owner, name) != ("owner", "name") or self.token and request.signature != f"Bearer {self.token}":
            return Reply(401, headers={"X-Error-Message": "Invalid username or password."})
        if urllib.parse.unquote(revision) != self.revision:
            return Reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if verb == "resolve" and path in self.content.objects:
            return Reply(302, headers={"Location": f"{self.content.url}/cdn/{'/'.join(parts)}?signature=s"})
        entries = self.entries(path) if verb == "tree" else []
        if not entries:
            return Reply(404, headers={"X-Error-Code": "EntryNotFound"})
        at = int(request.query.get("cursor", 0))
        more = {"Link": f'<{self.front.url}{request.raw_path}?cursor={at + 2}>; rel="next"'}
        return Reply(200, json.dumps(entries[at : at + 2]).encode(), more if entries[at + 2 :] else {})

    def entries(self, folder):
        prefix, found = folder and folder + "/", {}
        for path, content in self.content.objects.items():
            name, slash, _ = path.removeprefix(prefix).partition("/")
            if path.startswith(prefix):
                found[name] = {"type": "directory" if slash else "file", "path": prefix + name, "size": len(content)}
        return list(found.values())


@pytest.fixture
def hub(store):
    with StandIn() as front:
        yield Hub(front, store)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", [9, 0, 1, 2]),
        ("/data/train-*", [0, 1, 2]),
        ("/**/train-*", [0, 1, 2]),
        ("/data/train@2.tfrecord", [0, 1, 2]),
        ("/data/test 1%.tfrecord", [9]),
    ],
)
def test_a_data_set_is_read_as_a_folder_is(command, hub, path, expected):
    assert ids(command("convert", f"hf://datasets/owner/name{path}", *AS_IDS, env=hub.env())) == expected


@pytest.mark.parametrize(("typed", "revision"), [("v1", "v1"), ("refs/pr/3", "refs/pr/3"), ("a%2Fb", "a/b")])
def test_a_revision_is_asked_for_by_its_name(command, hub, typed, revision):
    hub.revision, query = revision, "SELECT sum(id) AS id FROM 'hf://datasets/owner/name{}/data/train-*'"
    assert ids(command("sql", query.format(f"@{typed}"), "--format", "jsonl", env=hub.env())) == [3]
    assert b"RevisionNotFound" in command("sql", query.format(""), env=hub.env(), status=1).stderr


def test_the_token_goes_to_the_hub_and_follows_no_redirect(command, hub, tmp_path):
    hub.token, arguments = "hf_secret", ["convert", "hf://datasets/owner/name/data/train-*", *AS_IDS]
    # The second hop stays on the other host.
    hop = lambda request: Reply(307, headers={"Location": f"{request.raw_path}?again"})  # noqa: E731
    hub.content.interfere = lambda request: "again" not in request.query and hop(request)
    assert ids(command(*arguments, env=hub.env(HF_TOKEN="hf_secret"))) == [0, 1, 2]
    (tmp_path / "token").write_text("hf_secret\r\n")
    assert ids(command(*arguments, env=hub.env(HF_HOME=str(tmp_path)))) == [0, 1, 2]
    assert hub.content.requests and not any("hf_secret" in str(request.headers) for request in hub.content.requests)
    assert b"HF_TOKEN" in command(*arguments, "--anonymous", env=hub.env(HF_TOKEN="hf_secret"), status=1).stderr


def test_the_token_does_not_go_to_a_next_page_on_another_host(command, hub):
    link = {"Link": f'<{hub.content.url}/cdn/page>; rel="next"'}
    hub.front.interfere = lambda request: Reply(200, b"[]", link) if "/tree/" in request.raw_path else Reply(404)
    assert b"404" in command("head", "hf://datasets/owner/name", env=hub.env(HF_TOKEN="hf_secret"), status=1).stderr
    assert [request.signature for request in hub.content.requests] == [""]


def test_a_large_file_asks_the_hub_again_only_when_its_link_has_expired(command, hub):
    records = (frame(example([entry("id", ints([n])), entry("x", blobs(bytes(1 << 20)))])) for n in range(60))
    hub.content.objects["large"] = b"".join(records)
    hub.content.interfere = lambda request: hub.content.requests[5:6] == [request] and Reply(403)
    assert ids(command("convert", "hf://datasets/owner/name/large", *AS_IDS, env=hub.env())) == list(range(60))
    assert 2 <= sum(request.raw_path.endswith("/large") for request in hub.front.requests) <= 3


def test_the_hub_is_not_written_to_and_a_wrong_url_shows_the_right_form(command, hub, tmp_path):
    (tmp_path / "in").write_bytes(rows([1]))
    command("convert", "in", "-o", "hf://datasets/owner/name/out.parquet", env=hub.env(), status=2)
    assert b"hf://datasets/OWNER/NAME" in command("head", "hf://owner/name", env=hub.env(), status=2).stderr
    assert hub.front.requests == []
