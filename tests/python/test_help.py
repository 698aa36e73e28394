"""`-h`, `--help`, and the page that is made of it."""

import re
import shlex

import help_page
import pytest
from help_page import command_names, printed, read_help


@pytest.fixture(scope="module")
def names(binary):
    return command_names(binary)


def flags_in(text):
    return re.findall(r"^ {2,6}(?:-\w, )?(--[a-z-]+)", text, re.MULTILINE)


def test_short_help_fits_one_screen_with_its_examples(binary, names):
    assert {"sql", "convert", "executor"} <= set(names)
    for words in [[], *([name] for name in names)]:
        text = printed(binary, *words, "-h", columns=80)
        lines = text.splitlines()
        assert len(lines) <= 24 and max(map(len, lines)) <= 80, text
        assert "Examples:" in lines, text


def test_long_help_starts_with_the_everyday_options_and_has_all(binary, names):
    # The completion script knows every option, whatever the help hides.
    script = printed(binary, "completions", "fish")
    for name in names:
        everyday = flags_in(printed(binary, name, "-h"))
        listed = flags_in(printed(binary, name, "--help"))
        assert listed[: len(everyday)] == everyday
        completed = re.findall(rf'using_subcommand {name}" (?:-s \w )?-l ([a-z-]+)', script)
        assert sorted(listed) == sorted(f"--{flag}" for flag in completed)
    everyday = flags_in(printed(binary, "convert", "-h"))
    assert {"--output", "--format", "--where", "--columns"} <= set(everyday) and "--proto-path" not in everyday


def test_the_examples_use_only_options_that_exist(binary, names):
    for name in names:
        for example in read_help(binary, name).examples:
            program, command, *arguments = shlex.split(example.split(" > ")[0])
            assert (program, command) == ("tfarrow", name)
            # clap refuses an unknown option or a wrong value before it comes to `-h`.
            assert "Usage:" in printed(binary, command, *arguments, "-h")


def test_the_page_of_commands_is_up_to_date(binary):
    is_current = help_page.PAGE.read_text(encoding="utf-8") == help_page.page(binary)
    assert is_current, f"docs/reference/commands.md is stale; run `TFARROW={binary} python tests/python/help_page.py`"


def test_the_page_has_each_option_of_each_command(binary, names):
    sections = dict(re.findall(r"^## ([^\n]+)\n(.*?)(?=^## |\Z)", help_page.page(binary), re.MULTILINE | re.DOTALL))
    for name in names:
        text = sections[name] + "".join(sections[title] for title in re.findall(r"\[([^]]+)\]\(#", sections[name]))
        documented = re.findall(r"^\| `(?:-\w, )?(--[a-z-]+)", text, re.MULTILINE)
        assert sorted([*documented, "--help"]) == sorted(flags_in(printed(binary, name, "--help")))
