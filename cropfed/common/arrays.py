"""Names for arrays."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]
Shapes = dict[str, tuple[int, ...]]


def shapes_of(arrays: Arrays) -> Shapes:
    return {name: array.shape for name, array in arrays.items()}
