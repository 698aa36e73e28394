"""Which steps of an episode make one sample."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import Literal

from ._arguments import count, names_of
from ._errors import UsageError

# The loader refuses more offsets than this, so an endless range need not be listed to its end.
_MOST_OFFSETS = 1_000_000


@dataclasses.dataclass(init=False)
class Window:
    """Makes a loader's samples of runs of steps, as in `window=Window("steps", 8, pad="edge")`.

    Args:
        columns: The list that has an episode's steps, or several lists of equal lengths. `"steps"` also stands for
            columns such as `steps/action`, and `*` for any text, here and in `offsets`.
        steps: How many consecutive steps a window has.
        stride: Windows start at the steps 0, `stride`, 2 * `stride` and so on.
        pad: What stands for a step outside the episode: its nearest step, or zeros. `NAME_mask` then says which
            steps are real. Without it, a window that would need such a step is left out.
        offsets: Other steps for some lists or members, counted from the window's start, as in
            `{"steps.observation": [-1, 0]}`. With `pad`, each of those has a mask of its own.
    """

    columns: list[str]
    steps: int
    stride: int
    pad: Literal["edge", "zero"] | None
    offsets: dict[str, list[int]]

    def __init__(
        self,
        columns: str | Iterable[str],
        steps: int,
        stride: int = 1,
        pad: Literal["edge", "zero"] | None = None,
        offsets: Mapping[str, Iterable[int]] | None = None,
    ) -> None:
        if pad not in (None, "edge", "zero"):
            raise UsageError(f'a window\'s `pad` is "edge", "zero" or None, not {pad!r}')
        if offsets is not None and not isinstance(offsets, Mapping):
            raise UsageError("`offsets` is a dictionary", 'such as `{"steps.observation": [-1, 0]}`')
        self.columns = names_of(columns)
        self.steps = count("a window", steps, bits=31)
        self.stride = count("stride", stride, bits=32)
        self.pad = pad
        self.offsets = {name: _listed(name, given) for name, given in (offsets or {}).items()}


def _listed(name: str, offsets: Iterable[int]) -> list[int]:
    try:
        listed = [operator.index(offset) for offset in itertools.islice(offsets, _MOST_OFFSETS + 1)]
    except TypeError:
        raise UsageError(f"the offsets of {name!r} are whole numbers in a list or a range, not {offsets!r}") from None
    if any(abs(offset) >= 2**63 for offset in listed):
        raise UsageError(f"an offset is from -{_MOST_OFFSETS} to {_MOST_OFFSETS}, and {name!r} has a larger one")
    return listed


def window_of(given: Window | tuple[str | Iterable[str], int] | None) -> Window | None:
    """What `window=` stands for. It is a copy, since a loader is made again from it in other processes."""
    if given is None:
        return None
    if isinstance(given, Window):
        return dataclasses.replace(given)
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise UsageError(f'`window` is a `tfarrow.Window` or a pair such as `("steps", 8)`, not {given!r}')
    return Window(*given)
