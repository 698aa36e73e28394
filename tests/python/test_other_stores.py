"""The corpus from a bucket, and gs:// and az:// against servers that others wrote."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpus import CORPUS, needs_corpus
from stores import AS_IDS, azurite, ids, rows
from workloads import blobs, entry, example, frame

# What differs between any two runs or places.
TIMES = re.compile(rb" in [\d.]+ m?s\b.*")


@needs_corpus
def test_every_command_gives_the_same_result_on_the_corpus_from_a_bucket(command, s3, tmp_path):
    files = [path for folder in ("made", "public") for path in (CORPUS / folder).rglob("*") if path.is_file()]
    cases = json.loads((CORPUS / "cases.json").read_text())
    runs = {
        (*(["sql"] if "rows" in case else ["convert", "-o", "-"]), *case["args"], "--format", "jsonl") for case in cases
    }
    for input in {case["args"][0] for case in cases if "rows" not in case}:
        runs |= {(verb, input, "--json") for verb in ("schema", "check")}
        # The last digits of inspect's sums depend on how its threads share the records.
        runs |= {("head", input), ("inspect", input, "--json", "--threads", "1")}

    def outcome(arguments, root):
        placed = [re.sub(r"(^|')(?=made/|public/)", rf"\1{root}/", word) for word in arguments]
        done = command(*placed, env=s3.env(), status=None)
        said = (TIMES.sub(b"", text.replace(f"{root}/".encode(), b"")) for text in (done.stdout, done.stderr))
        return done.returncode, *said

    def differs(arguments):
        here, there = outcome(arguments, CORPUS), outcome(arguments, "s3://data/corpus")
        return here != there and (arguments, str(here)[-300:], str(there)[-300:])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda path: s3.put(f"data/corpus/{path.relative_to(CORPUS)}", path.read_bytes()), files))
        assert len(runs) > 200 and list(filter(None, pool.map(differs, sorted(runs)))) == []


@pytest.fixture(params=["gs", "az"])
def place(request, tmp_path_factory):
    """A bucket's URL and environment, and the same bucket as pyarrow's own client reaches it."""
    if request.param == "gs":
        # Google's XML API is modelled on S3's, and SeaweedFS takes the same requests, though no token of Google's.
        s3 = request.getfixturevalue("s3")
        yield "gs://open", {"GOOGLE_BASE_URL": f"http://127.0.0.1:{s3.port}"}, s3.files
    else:
        with azurite(tmp_path_factory.mktemp("azurite")) as (env, files):
            yield "az://open", env, files


def test_google_and_azure_are_read_listed_and_written_in_parts(command, place, tmp_path):
    url, env, files = place
    for name, content in {"in/a/t-0": rows([0]), "in/a/t-1": b"", "in/b/t": rows([1, 2]), "in/b/u": rows([3])}.items():
        with files.open_output_stream(f"open/{name}") as out:
            out.write(content)
    assert ids(command("convert", f"{url}/in", *AS_IDS, env=env)) == [0, 1, 2, 3]
    assert ids(command("convert", f"{url}/in/*/t*", *AS_IDS, env=env)) == [0, 1, 2]

    values = [random.Random(n).randbytes(500_000) for n in range(80)]
    (tmp_path / "large").write_bytes(b"".join(frame(example([entry("blob", blobs(value))])) for value in values))
    command("convert", "large", "-o", f"{url}/out/large.parquet", env=env)
    assert pq.read_table("open/out/large.parquet", filesystem=files)["blob"].to_pylist() == values
    command("convert", f"{url}/out/large.parquet", "-o", f"{url}/shards/t@3", env=env)
    command("convert", "large", "-o", f"{url}/shards/t@2", "--overwrite", env=env)
    found = files.get_file_info(pa.fs.FileSelector("open/shards"))
    assert sorted(info.base_name for info in found) == ["t-00000-of-00002", "t-00001-of-00002"]
    command("convert", f"{url}/shards", "-o", "back.tfrecord", env=env)
    assert (tmp_path / "back.tfrecord").read_bytes() == (tmp_path / "large").read_bytes()
