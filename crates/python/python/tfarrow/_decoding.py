"""What a loader decodes images to."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeVar

from . import _native
from ._arguments import count
from ._errors import UsageError

# The options that only one kind of crop has.
_CROP_OF = {"area": "random", "aspect": "random", "fraction": "center"}

_T = TypeVar("_T")


def _with_hint_for_size(cls: type[_T]) -> type[_T]:
    """Has `Image(224, 224)` say how a size is written. Python's own error only counts the arguments."""
    generated = cls.__init__

    @functools.wraps(generated)
    def init(self: _T, *given: Any, **options: Any) -> None:
        if len(given) > 1:
            raise UsageError('the size is one pair, and other options have names: `Image((224, 224), crop="center")`')
        generated(self, *given, **options)

    cls.__init__ = init  # type: ignore[method-assign,assignment]
    return cls


@_with_hint_for_size
@dataclasses.dataclass(frozen=True, repr=False)
class Image:
    """Decodes JPEG, PNG and WebP files to uint8, as in `decode={"image": Image((224, 224), crop="random")}`.

    Args:
        size: The height and the width that each image is resized to, with an antialiased bilinear filter.
        crop: The part that is resized. `None` is the whole, `"center"` the largest centred box that has the aspect of
            `size`, and `"random"` a box as torchvision's `RandomResizedCrop` draws it.
        flip: Mirror half of the samples, left to right.
        area: The least and the most share of the image that a random crop has.
        aspect: The least and the most width over height of a random crop.
        fraction: The share of the centred box's sides that is kept. `224 / 256` is ImageNet's usual evaluation.
        grey: One channel, and not red, green and blue.
        channels_first: `[batch, channels, height, width]`, and not `[batch, height, width, channels]`.
        mask: The values are numbers, such as classes, and not colours: a palette gives its indices, and resizing takes
            the nearest value. With `grey`, such a mask has one channel.
    """

    size: tuple[int, int]
    _: dataclasses.KW_ONLY
    crop: Literal["center", "random"] | None = None
    flip: bool = False
    area: tuple[float, float] = (0.08, 1.0)
    aspect: tuple[float, float] = (3 / 4, 4 / 3)
    fraction: float = 1.0
    grey: bool = False
    channels_first: bool = False
    mask: bool = False

    def __post_init__(self) -> None:
        if self.crop not in (None, "center", "random"):
            raise UsageError(f'`crop` is "center", "random" or None, not {self.crop!r}')
        self._convert("size", "a height and a width, such as (224, 224)", _sides)
        self._convert("area", "two numbers, such as (0.08, 1.0)", _bounds)
        self._convert("aspect", "two numbers, such as (0.75, 1.33)", _bounds)
        self._convert("fraction", "a number, such as 0.875", float)
        for name in ("flip", "grey", "channels_first", "mask"):
            self._convert(name, "True or False", _switch)
        for name in self._changed():
            if _CROP_OF.get(name, self.crop) != self.crop:
                raise UsageError(f'`{name}` needs `crop="{_CROP_OF[name]}"`')
        _native.check_image(self)

    def _convert(self, name: str, expected: str, convert: Callable[[Any], object]) -> None:
        given = getattr(self, name)
        try:
            object.__setattr__(self, name, convert(given))
        except (TypeError, ValueError):
            raise UsageError(f"`{name}` is {expected}, not {given!r}") from None

    def _changed(self) -> list[str]:
        """The options that differ from their defaults."""
        options = [field for field in dataclasses.fields(self) if field.kw_only]
        return [option.name for option in options if getattr(self, option.name) != option.default]

    def __repr__(self) -> str:
        options = "".join(f", {name}={getattr(self, name)!r}" for name in self._changed())
        return f"tfarrow.Image({self.size}{options})"


def _sides(given: Iterable[int]) -> tuple[int, int]:
    height, width = given
    return count("height", height, bits=32), count("width", width, bits=32)


def _bounds(given: Iterable[float]) -> tuple[float, float]:
    least, most = given
    return float(least), float(most)


def _switch(given: object) -> bool:
    # `flip=0.1` would be taken for a chance, and `flip="vertical"` for a direction.
    if given not in (True, False):
        raise ValueError
    return bool(given)


def images_of(given: Mapping[str, Image] | None) -> dict[str, Image]:
    """What `decode=` stands for."""
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(isinstance(image, Image) for image in given.values()):
        hint = 'as in `decode={"image": tfarrow.Image((224, 224))}`'
        raise UsageError("`decode` takes a `tfarrow.Image` for each column", hint)
    return dict(given)
