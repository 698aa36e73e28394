"""Several data sets that a loader draws from by weight."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from . import _native
from ._arguments import Inputs, paths
from ._errors import UsageError
from ._lazy import Dataset, Lazy


@dataclass(frozen=True)
class Mixture:
    """Data sets with their weights, from `tfarrow.mix`."""

    inputs: tuple[list[str] | Lazy, ...]
    weights: tuple[float, ...]


@dataclass(frozen=True)
class OpenMixture:
    """A mixture whose data sets a loader has opened."""

    data: tuple[Dataset, ...]
    weights: tuple[float, ...]

    def loader(self, settings: dict[str, object]) -> _native._Loader:
        parts = [(data._source, weight) for data, weight in zip(self.data, self.weights, strict=True)]
        return self.data[0]._source.mixed_loader(parts, settings)

    def __repr__(self) -> str:
        return f"a mixture of {len(self.data)} data sets"


def mix(inputs: Iterable[Inputs | Dataset], weights: Iterable[float] | None = None) -> Mixture:
    """Mix data sets for `tfarrow.loader`, which then draws from each by its weight, exactly and without end.

    Args:
        inputs: The data sets, each as `loader` takes one. They need the same columns.
        weights: Each one's share of the samples, in any unit. With `pack` a sample is a packed row, so these are
            about the shares of the tokens. The default is equal shares.
    """
    if isinstance(inputs, str | bytes | os.PathLike | Lazy | Mapping):
        raise UsageError("`mix` takes a list of data sets", 'as in `mix(["web/", "code/"], weights=[0.7, 0.3])`')
    parts = list(inputs)
    if not parts:
        raise UsageError("a mixture needs a data set")
    if any(isinstance(part, Mixture) for part in parts):
        raise UsageError("a mixture cannot be part of another", "list all the data sets, and multiply their weights")
    shares = (1.0,) * len(parts) if weights is None else tuple(map(float, weights))
    if len(shares) != len(parts):
        raise UsageError(f"each data set needs one weight, and there are {len(shares)} for {len(parts)}")
    return Mixture(tuple(part if isinstance(part, Lazy) else paths(part) for part in parts), shares)
