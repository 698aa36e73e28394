"""Runs every block of docs/guide and compares its output, and follows the links of all the docs.

With TFARROW_REWRITE_GUIDE=1, an output that differs is written into its page.
"""

import os
import re
import shutil
import subprocess
import sys
import urllib.parse
from pathlib import Path

import guide
import pytest
from markdown_it import MarkdownIt
from standin import NO_METADATA

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs/guide").glob("*.md"))
DOCS = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture
def with_todays_outputs(binary, store, tmp_path):
    """Runs a page in a scratch folder that has examples/, where `s3://` leads to the stand-in."""
    folder = tmp_path / "checkout"
    shutil.copytree(ROOT / "examples", folder / "examples")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/tfarrow").symlink_to(binary)
    env = NO_METADATA | store.env(
        PATH=f"{tmp_path / 'bin'}:{os.defpath}",
        HOME=str(tmp_path),
        COLUMNS="100",
        LC_ALL="C.UTF-8",
        PYTHONDONTWRITEBYTECODE="1",
        HF_HUB_OFFLINE="1",
        HF_DATASETS_DISABLE_PROGRESS_BARS="1",
    )

    def run(page):
        result = tmp_path / "result.md"
        command = [sys.executable, guide.__file__, page, result]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done.stderr
        return result.read_text()

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_shows_the_real_outputs(page, with_todays_outputs):
    today = with_todays_outputs(page)
    if os.environ.get("TFARROW_REWRITE_GUIDE") == "1":
        page.write_text(today)
    assert page.read_text() == today


def test_an_output_that_differs_is_noticed(with_todays_outputs, tmp_path):
    cases = [
        # The kind of block, what the page says, and what it should say.
        ("console", "$ echo 'a\nb' \\\n  c\na\n...\n", "$ echo 'a\nb' \\\n  c\na\n...\n"),
        ("console", "$ echo a\na \n", "$ echo a\na\n"),
        ("console", "$ echo a >&2\n", "$ echo a >&2\na\n"),
        ("console", "$ echo a; false\n...\n", "$ echo a; false\n...\n[exit status 1]\n"),
        ("console", "$ true\n[exit status 1]\n", "$ true\n"),
        ("pycon", ">>> import warnings; 1 == 1\n1\n", ">>> import warnings; 1 == 1\nTrue\n"),
        ("pycon", ">>> warnings.warn('a')\n", ">>> warnings.warn('a')\nUserWarning: a\n"),
    ]
    (tmp_path / "page.md").write_text("".join(f"```{kind}\n{written}```\n" for kind, written, _ in cases))
    assert with_todays_outputs(tmp_path / "page.md") == "".join(f"```{kind}\n{right}```\n" for kind, _, right in cases)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_block_goes_unchecked(page):
    kinds = {block.kind for block in guide.blocks(page.read_text())}
    assert kinds <= ({"rust", "toml"} if page.name == "rust.md" else {"console", "pycon"})


def test_the_rust_page_is_a_doctest_of_the_crate_that_it_depends_on():
    tomllib = pytest.importorskip("tomllib")
    [manifest] = [block for block in guide.blocks((ROOT / "docs/guide/rust.md").read_text()) if block.kind == "toml"]
    [(name, dependency)] = tomllib.loads(manifest.text)["dependencies"].items()
    crate = ROOT / dependency["path"].removeprefix("../tfarrow/")
    assert tomllib.loads((crate / "Cargo.toml").read_text())["package"]["name"] == name
    assert 'include_str!("../../../docs/guide/rust.md")' in (crate / "src/lib.rs").read_text()


def test_a_task_takes_at_most_three_commands():
    for page in PAGES:
        for task in page.read_text().split("\n## "):
            texts = [block.text for block in guide.blocks(task) if block.kind == "console"]
            assert sum(len(guide.commands(text)) for text in texts) <= 3, task


def test_the_guide_is_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 6000


def test_the_index_has_every_page():
    index = ROOT / "docs/guide/README.md"
    assert {page.name for page in PAGES} - set(links(index)) == {index.name}


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page):
    parts = [part for token in parse(page) for part in token.children or []]
    return [part.attrGet("href") or part.attrGet("src") for part in parts if part.type in ("link_open", "image")]


def anchors(page):
    """The names that GitHub gives a page's headings."""
    tokens = parse(page)
    names = []
    for opening, heading in zip(tokens, tokens[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children)
            names.append(re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-"))
    return {f"{name}-{names[:at].count(name)}".removesuffix("-0") for at, name in enumerate(names)}


def test_every_relative_link_resolves():
    anchors_of = {page.resolve(): anchors(page) for page in DOCS}
    broken = []
    for page in DOCS:
        for link in links(page):
            url = urllib.parse.urlsplit(urllib.parse.unquote(link))
            if url.scheme:
                continue
            target = (page.parent / (url.path or page.name)).resolve()
            if not target.exists() or (url.fragment and url.fragment not in anchors_of.get(target, [])):
                broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert broken == []
