"""What a method is: which arrays a farm returns, and what the server makes of their weighted mean."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cropfed.common.arrays import Array, Arrays, Shapes
from cropfed.common.recipe import Recipe
from cropfed.learning.examples import Examples
from cropfed.learning.privacy.ledger import Ledger
from cropfed.models.head import apply_head
from cropfed.models.trunk import trunk_file

TRAIN = "train"


@dataclass(frozen=True)
class Turn:
    """Whose turn it is: the farm's ledger, what seeds its training, and the round."""

    ledger: Ledger
    seed: Sequence[int] = (0,)
    round: int = 1


class Method(ABC):
    """Holds no model of its own: `state` is the model, and goes in and out of every call."""

    def __init__(self, recipe: Recipe, classes: int, width: int) -> None:
        self.recipe, self.classes, self.width = recipe, classes, width

    def warm_up(self) -> None:  # noqa: B027
        """Load whatever training needs, so that a lack shows before the first round."""

    def start(self) -> Arrays:
        return {}

    @abstractmethod
    def steps(self, round_number: int) -> Sequence[str]:
        """The exchanges that make up a round, counted from 1."""

    def all_steps(self) -> set[str]:
        return {*self.steps(1), *self.steps(2)}

    @abstractmethod
    def contribute(self, step: str, state: Arrays, examples: Examples, turn: Turn) -> Arrays:
        """A farm's answer: arrays whose mean, weighted by photos, is what the server needs."""

    @abstractmethod
    def reply_shapes(self, step: str, state: Arrays) -> Shapes: ...

    def implausible(self, step: str, arrays: Arrays) -> str | None:
        """Why no photos could have given these arrays, if that is so."""
        return None

    @abstractmethod
    def combine(self, step: str, state: Arrays, mean: Arrays) -> Arrays: ...

    @abstractmethod
    def fit(self, examples: Examples, ledger: Ledger) -> Iterator[Arrays]:
        """Train in one place, and yield the state after each epoch."""

    def probabilities(self, state: Arrays, examples: Examples) -> Array:
        chunks = [apply_head(state, features) for features, _ in examples.chunks()]
        return np.concatenate([np.empty((0, self.classes)), *chunks])

    def trunk_file(self, state: Arrays) -> bytes:
        """The LiteRT model that feeds this state's head."""
        return trunk_file(self.recipe).read_bytes()


class WeightedMean:
    """FedAvg's mean, taken reply by reply so that memory does not grow with the number of farms."""

    def __init__(self) -> None:
        self.sums: Arrays = {}
        self._count = 0

    def add(self, arrays: Arrays, count: int) -> None:
        for name, array in arrays.items():
            weighted = np.multiply(array, count, dtype=np.float64)
            if name in self.sums:
                self.sums[name] += weighted
            else:
                self.sums[name] = weighted
        self._count += count

    def result(self) -> Arrays:
        return {name: total / self._count for name, total in self.sums.items()}


def deviation_from(mean: Array, mean_square: Array) -> Array:
    """With a floor, or a feature that is almost always zero would be blown up where it is not."""
    variance = np.maximum(mean_square - mean**2, 0)
    return np.asarray(np.sqrt(variance + 1e-3 * variance.mean() + 1e-12))


def negative_variance(mean: Array, mean_square: Array) -> str | None:
    return "a variance is negative" if (mean_square < mean**2 * (1 - 1e-4) - 1e-6).any() else None
