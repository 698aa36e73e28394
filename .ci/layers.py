"""Fails if top-level modules of a crate depend on each other, directly or through others.

Usage: layers.py [--show] CRATE_FOLDER...

A module depends on another if it names it in a path that starts at the crate's root, or names an item that
the root re-exports from it.
"""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

NOT_CODE = re.compile(r"""//[^\n]*|r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
TOKEN = re.compile(r"\w+|::|\S")


def tokens_of(path: Path) -> list[str]:
    return TOKEN.findall(NOT_CODE.sub(" ", path.read_text()))


def first_names(tokens: list[str], start: int) -> Iterator[str]:
    """The first name of each path in the tree at `start`: `a` and `c` for `{a::b, c::{d, e}}`."""
    if tokens[start] != "{":
        yield tokens[start]
        return
    depth = 0
    for position in range(start, len(tokens)):
        depth += (tokens[position] == "{") - (tokens[position] == "}")
        if depth == 0:
            return
        if depth == 1 and tokens[position] in "{,":
            yield tokens[position + 1]


def names_from_root(tokens: list[str], depth: int) -> Iterator[str]:
    """What a file that is `depth` modules below the root takes from the root."""
    open_modules: list[int] = []
    braces = 0
    for position, token in enumerate(tokens[:-2]):
        if token == "mod" and tokens[position + 2] == "{":
            open_modules.append(braces)
        braces += (token == "{") - (token == "}")
        if token == "}" and open_modules[-1:] == [braces]:
            open_modules.pop()
        for prefix in (["crate", "::"], ["super", "::"] * (depth + len(open_modules))):
            if tokens[position : position + len(prefix)] == prefix:
                yield from first_names(tokens, position + len(prefix))


def owners(root: Path, modules: set[str]) -> dict[str, str]:
    """For each name that the root has from one of `modules`, that module."""
    found = {module: module for module in modules}
    for module, tree in re.findall(r"\buse (?:crate::|self::)?(\w+)::([^;]*);", NOT_CODE.sub(" ", root.read_text())):
        if module in modules:
            found = dict.fromkeys(re.findall(r"\w+", tree), module) | found
    return found


def dependencies(source: Path) -> dict[str, set[str]]:
    files = [path.relative_to(source) for path in source.rglob("*.rs") if path.stem not in ("lib", "main")]
    graph: dict[str, set[str]] = {Path(file.parts[0]).stem: set() for file in files}
    owner = owners(source / "lib.rs", set(graph))
    for file in files:
        module, depth = Path(file.parts[0]).stem, len(file.parts) - (file.name == "mod.rs")
        names = names_from_root(tokens_of(source / file), depth)
        graph[module] |= {owner[name] for name in names if name in owner} - {module}
    return graph


def main(arguments: list[str]) -> int:
    status = 0
    for crate in (Path(argument) for argument in arguments if argument != "--show"):
        graph = dependencies(crate / "src")
        if "--show" in arguments:
            for module, needs in sorted(graph.items()):
                print(f"{crate.name}::{module}: {' '.join(sorted(needs))}")
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            print(f"{crate}: these modules depend on each other: {' -> '.join(reversed(error.args[1]))}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
