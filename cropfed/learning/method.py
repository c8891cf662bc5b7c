"""What a method is: the steps of its rounds, and the model that they make."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from cropfed.common.arrays import Array, Arrays
from cropfed.common.errors import DeclinedError
from cropfed.common.recipe import Recipe
from cropfed.learning.examples import Examples
from cropfed.learning.gauge import Gauge
from cropfed.learning.privacy.ledger import Ledger
from cropfed.learning.private_gauge import PrivateGauge
from cropfed.learning.stage import Stage, Turn
from cropfed.models.doubt import SURE, doubt
from cropfed.models.head import apply_head
from cropfed.models.trunk import trunk_file

TRAIN = "train"


class Method(Stage):
    def __init__(self, recipe: Recipe, classes: int, width: int) -> None:
        self.recipe, self.classes, self.width = recipe, classes, width
        self.gauge = (PrivateGauge if recipe.private else Gauge)(classes, width)

    def warm_up(self) -> None:
        """Load whatever training needs, so that a lack shows before the first round."""

    def start(self) -> Arrays:
        return {}

    @abstractmethod
    def steps(self, round_number: int) -> Sequence[str]:
        """The exchanges that make up a round, counted from 1."""

    def stage_of(self, step: str) -> Stage:
        """Itself, or the gauge that closes a run."""
        if step not in (*self.steps(1), *self.steps(2), *self.gauge.STEPS):
            raise DeclinedError(f"this recipe has no step '{step}'")
        return self.gauge if step in self.gauge.STEPS else self

    @abstractmethod
    def fit(self, examples: Examples, ledger: Ledger) -> Iterator[Arrays]:
        """Train in one place, and yield the state after each epoch."""

    def close(self, state: Arrays, examples: Examples, ledger: Ledger) -> Arrays:
        """With the not-sure check and calibration, fitted in one place."""
        for step in self.gauge.steps(state):
            state = self.gauge.take_alone(step, state, self.features(state, examples), Turn(ledger))
        return state

    def features(self, state: Arrays, examples: Examples) -> Examples:
        """The examples as the head takes them."""
        return examples

    def probabilities(self, state: Arrays, examples: Examples) -> Array:
        chunks = [apply_head(state, features) for features, _ in self.features(state, examples).chunks()]
        return np.concatenate([np.empty((0, self.classes)), *chunks])

    def verdicts(self, state: Arrays, examples: Examples) -> tuple[Array, Array]:
        """The probabilities, and whether each photo would get a label."""
        probabilities, sure = [np.empty((0, self.classes))], [np.empty(0, bool)]
        for features, _ in self.features(state, examples).chunks():
            probabilities.append(apply_head(state, features))
            sure.append(doubt(state, features, probabilities[-1])[:, 0] == SURE)
        return np.concatenate(probabilities), np.concatenate(sure)

    def trunk_file(self, state: Arrays) -> bytes:
        """The LiteRT model that feeds this state's head."""
        return trunk_file(self.recipe).read_bytes()


class WeightedMean:
    """FedAvg's mean, taken reply by reply so that memory does not grow with the number of farms."""

    def __init__(self) -> None:
        self.sums: Arrays = {}
        self.count = 0

    def add(self, arrays: Arrays, count: int) -> None:
        for name, array in arrays.items():
            weighted = np.multiply(array, count, dtype=np.float64)
            if name in self.sums:
                self.sums[name] += weighted
            else:
                self.sums[name] = weighted
        self.count += count

    def result(self) -> Arrays:
        return {name: total / self.count for name, total in self.sums.items()}
