"""Makes docs/reference/commands.md from what clap prints for `--help`.

TFARROW=target/debug/tfarrow python tests/python/help_page.py
"""

import os
import pathlib
import re
import subprocess
from typing import NamedTuple

PAGE = pathlib.Path(__file__).parents[2] / "docs/reference/commands.md"
INTRODUCTION = """\
<!-- Made from crates/cli/src/cli/args by tests/python/help_page.py. Edit those, not this page. -->
# Commands

`tfarrow COMMAND -h` shows a command's everyday options, and `--help` all that this page has.
[The command line](command-line.md) has the rules for output and exit status,
and [Tables](tables.md#inputs) those for inputs.
"""
# These are over a command's own options. Any other heading is over a group that several commands share.
OWN_HEADINGS = ("Arguments", "Options", "More options")


class Option(NamedTuple):
    usage: str
    help: str

    @property
    def flag(self) -> str | None:
        found = re.search(r"--[a-z-]+", self.usage)
        return found and found[0]


class Help(NamedTuple):
    description: str
    usage: str
    headings: dict[Option, str]
    examples: list[str]


def printed(binary: str, *arguments: str, columns: int = 100) -> str:
    done = subprocess.run([binary, *arguments], env={"COLUMNS": str(columns)}, capture_output=True, check=True)
    return done.stdout.decode()


def command_names(binary: str) -> list[str]:
    listing = printed(binary, "--help").split("Commands:\n")[1].split("\n\n")[0]
    return [name for name in re.findall(r"^  (\w+)", listing, re.MULTILINE) if name != "help"]


def as_sentences(text: str) -> str:
    """Paragraphs on one line. clap leaves the full stop off a paragraph that stands alone."""
    paragraphs = [" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text.strip())]
    return " ".join(paragraph if paragraph.endswith((".", "]")) else f"{paragraph}." for paragraph in paragraphs)


def read_help(binary: str, name: str) -> Help:
    description, rest = printed(binary, name, "--help").split("Usage: ", 1)
    usage, *sections = re.split(r"^(\S.*):\n", rest, flags=re.MULTILINE)
    bodies = dict(zip(sections[::2], sections[1::2], strict=True))
    examples = [line.strip() for line in bodies.pop("Examples").strip().splitlines()]
    headings = {}
    for heading, body in bodies.items():
        # An option's help follows on the same line, or is indented further than its name.
        entries = re.split(r"^ {2,6}(\S.*?)(?:\n|  )", body, flags=re.MULTILINE)[1:]
        for option, text in zip(entries[::2], entries[1::2], strict=True):
            headings[Option(option, as_sentences(text))] = heading
    options = {option: heading for option, heading in headings.items() if option.flag != "--help"}
    return Help(as_sentences(description), usage.strip(), options, examples)


def as_markdown(text: str) -> str:
    text = re.sub(
        r" \[(default|possible values): ([^]]*)\]", lambda note: f". {note[1].capitalize()}: {note[2]}.", text
    )
    text = re.sub(r"(?<=values:) - ", "<br>", text)
    if "<br>" in text:
        text = re.sub(r"(<br>| - )(\w+)", r"<br>`\2`", text)
    # Outside code, a flag could be broken at its dashes, and a * or a _ could start emphasis.
    pieces = text.replace("..", ".").split("`")
    pieces[::2] = [re.sub(r"(--[a-z-]+|\b_\w+|'\S*\*\S*')", r"`\1`", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def table(options: list[Option]) -> str:
    rows = [(f"`{option.usage}`", as_markdown(option.help)) for option in options]
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows]
    return "\n".join(["| Argument | Meaning |", "|---|---|", *lines])


def shared_groups(helps: dict[str, Help]) -> dict[str, list[Option]]:
    """The options of each group. A command moves its everyday ones from under their heading, to the top."""

    def takers(option: Option) -> list[str]:
        return [name for name, help in helps.items() if option in help.headings]

    titles: dict[tuple[str, ...], str] = {}
    every_option = {}
    for help in helps.values():
        for option, heading in help.headings.items():
            every_option[option] = None
            if heading not in OWN_HEADINGS and heading not in titles.values():
                titles[tuple(takers(option))] = heading
    return {
        title: [option for option in every_option if option.flag and tuple(takers(option)) == names]
        for names, title in titles.items()
    }


def page(binary: str) -> str:
    helps = {name: read_help(binary, name) for name in command_names(binary)}
    groups = shared_groups(helps)
    shared = {option for options in groups.values() for option in options}
    blocks = [INTRODUCTION.rstrip()]
    for name, help in helps.items():
        blocks += [
            f"## {name}",
            as_markdown(help.description),
            "\n".join(["```", help.usage, "", *help.examples, "```"]),
        ]
        blocks.append(table([option for option in help.headings if option not in shared]))
        taken = [title for title, options in groups.items() if options[0] in help.headings]
        if taken:
            links = ", ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in taken)
            blocks.append(f"It also takes the options under {links}.")
    for title, options in groups.items():
        names = ", ".join(f"`{name}`" for name, help in helps.items() if options[0] in help.headings)
        blocks += [f"## {title}", f"For {names}.", table(options)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(os.path.abspath(os.environ["TFARROW"])), encoding="utf-8")
