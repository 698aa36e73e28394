"""Exceptions and warnings. The native module looks them up here by name."""

import inspect
import itertools
import json
import re
import shlex
import warnings

# Messages name options and commands as the command line does, between backticks.
_COMMAND_LINE = re.compile(r"`((?:--|tfarrow )[a-z][^`]*)`")
_FUNCTIONS = {"cache", "check", "compare", "convert", "index", "inspect", "schema", "sql"}
_SWITCHES = {"anonymous", "index", "lists", "no_cache", "overwrite", "provenance", "skip_existing", "verbatim_csv"}
_ONLY_FOR_THE_COMMAND = {"--advertise", "--bind", "--json", "--port"}


def _as_argument(flag: str, value: str | None) -> str:
    name = "output" if flag == "-o" else flag.removeprefix("--").replace("-", "_")
    if value is None:
        return f"{name}=True" if name in _SWITCHES else name
    if name == "type":
        feature, _, spelling = value.rpartition("=")
        return f"type={json.dumps({feature: spelling}, ensure_ascii=False)}"
    return f"{name}={json.dumps(value, ensure_ascii=False)}"


def _as_python(code: str) -> str:
    """`--split train` as an argument, and `tfarrow index --overwrite` as a call. Anything else stays as it is."""
    try:
        words = shlex.split(code)
    except ValueError:
        return code
    function = words[1] if words[0] == "tfarrow" else None
    if _ONLY_FOR_THE_COMMAND.intersection(words) or (function and function not in _FUNCTIONS):
        return code
    flags: dict[str, str | None] = {}
    for previous, word in itertools.pairwise(["", *words]):
        if word in flags:
            # No argument can be given twice.
            return code
        if word.startswith("--") or word == "-o":
            flags[word] = None
        elif previous in flags:
            flags[previous] = word
    arguments = ", ".join(_as_argument(flag, value) for flag, value in flags.items())
    if function is None:
        return arguments
    return f"tfarrow.{function}(…, {arguments})" if arguments else f"tfarrow.{function}"


def _in_python_words(text: str) -> str:
    return _COMMAND_LINE.sub(lambda code: f"`{_as_python(code[1])}`", text)


class Error(Exception):
    """The base of tfarrow's exceptions.

    Attributes:
        file: The file at fault, if one is.
        record: The number of the record at fault, from 0.
        offset: The byte at which that record starts in the uncompressed stream.
        hint: What can be done about it.
    """

    def __init__(
        self,
        message: str,
        hint: str | None = None,
        file: str | None = None,
        record: int | None = None,
        offset: int | None = None,
    ) -> None:
        self.hint = hint and _in_python_words(hint)
        self.file, self.record, self.offset = file, record, offset
        message = _in_python_words(message)
        super().__init__(f"{message}\nhint: {self.hint}" if hint else message)


class DataError(Error):
    """A file is damaged, is not a TFRecord file, or is past a limit."""


class SchemaError(DataError):
    """A record does not fit the schema, in a stream that cannot start again."""


class QueryError(Error):
    """A query, a filter or a column name is wrong, or the query failed."""


class UsageError(Error, ValueError):
    """An argument has a wrong value, or the arguments do not make sense together."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class NotFoundError(FileError, FileNotFoundError):
    """An input, or a shard of one, does not exist."""


class ExistsError(FileError, FileExistsError):
    """The output exists already."""


class Note(UserWarning):
    """Something that is worth knowing, though the work went on."""


class DataWarning(Note):
    """The result may not be what you expect: damage was skipped, say, or a shard is missing."""


def warn(message: str, is_about_data: bool) -> None:
    # The warning points at the first caller outside this package.
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(_in_python_words(message), DataWarning if is_about_data else Note, stacklevel=level)
