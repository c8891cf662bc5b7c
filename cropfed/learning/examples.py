"""Labelled inputs, which may stay on disk until they are needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cropfed.common.arrays import Array


class Rows(Protocol):
    def __getitem__(self, indices: Array, /) -> Array: ...


@dataclass(frozen=True)
class Examples:
    inputs: Rows
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def chunks(self, size: int = 2048) -> Iterator[tuple[Array, Array]]:
        """Inputs and labels in order, a bounded number at a time."""
        for start in range(0, len(self), size):
            indices = np.arange(start, min(start + size, len(self)))
            yield self.inputs[indices], self.labels[indices]
