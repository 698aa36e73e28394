"""Runs one page of docs/guide in the current folder, and writes the page as it would be with today's outputs.

    python guide.py PAGE RESULT

An output that still matches stays as it is written, so a page that is right comes back unchanged.
"""

import doctest
import shlex
import subprocess
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

# `...` in an expected output stands for any text. Nothing else is lenient.
FLAGS = doctest.ELLIPSIS | doctest.DONT_ACCEPT_TRUE_FOR_1 | doctest.DONT_ACCEPT_BLANKLINE


@dataclass
class Block:
    kind: str
    text: str
    # The numbers of its first line, and of the line after its last.
    start: int
    end: int


def blocks(page: str) -> list[Block]:
    """A page's blocks of code. One that is only indented has the kind ""."""
    tokens = [token for token in MarkdownIt().parse(page) if token.type in ("fence", "code_block")]
    return [Block(token.info, token.content, token.map[0] + 1, token.map[1] - 1) for token in tokens]


@dataclass
class Command:
    source: str
    expected: str = ""

    def is_whole(self) -> bool:
        """Whether a shell would run it now, and not ask for another line."""
        try:
            shlex.split(self.source, comments=True)
        except ValueError:
            return False
        return not self.source.endswith("\\\n")


def commands(text: str) -> list[Command]:
    if not text.startswith("$ "):
        raise ValueError(f"a console block must start with a prompt:\n{text}")
    found: list[Command] = []
    for line in text.splitlines(keepends=True):
        if found and not found[-1].is_whole():
            found[-1].source += line
        elif line.startswith("$ "):
            found.append(Command(line.removeprefix("$ ")))
        else:
            found[-1].expected += line
    return found


def shown(expected: str, output: str) -> str:
    return expected if doctest.OutputChecker().check_output(expected, output, FLAGS) else output


def run_console(text: str) -> str:
    result = ""
    for command in commands(text):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command.source],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        output = shown(command.expected.removesuffix(status_line(done.returncode)), done.stdout)
        result += f"$ {command.source}{output}{status_line(done.returncode)}"
    return result


def status_line(status: int) -> str:
    """A failure is always spelled out, so that no `...` can hide it."""
    return f"[exit status {status}]\n" if status else ""


class Transcript(doctest.DocTestRunner):
    """Collects each statement with its output, where doctest would report on them."""

    text = ""

    def report_success(self, out, test, example, got):
        first, *others = example.source.splitlines()
        lines = [f">>> {first}", *(f"... {line}" for line in others)]
        self.text += "".join(f"{line.rstrip()}\n" for line in lines) + shown(example.want, got)

    report_failure = report_success

    def report_unexpected_exception(self, out, test, example, exc_info):
        raise exc_info[1]


def run_pycon(text: str, names: dict) -> str:
    test = doctest.DocTestParser().get_doctest(text, names, "guide", None, 0)
    transcript = Transcript(verbose=False, optionflags=FLAGS)
    transcript.run(test, clear_globs=False)
    names.update(test.globs)
    return transcript.text


def show_warning(message, category, *_):
    """A warning counts as output, without the file and the line that Python would name."""
    print(f"{category.__name__}: {message}")


def run_page(page: str) -> str:
    warnings.showwarning = show_warning
    runners = {"console": run_console, "pycon": lambda text: run_pycon(text, names)}
    names: dict = {}
    lines = page.splitlines(keepends=True)
    result = ""
    position = 0
    for block in blocks(page):
        if block.kind in runners:
            result += "".join(lines[position : block.start]) + runners[block.kind](block.text)
            position = block.end
    return result + "".join(lines[position:])


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.write_text(run_page(source.read_text("utf-8")), "utf-8")
