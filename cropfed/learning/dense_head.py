"""Method `head`: a Keras dense head on frozen features, averaged round by round."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from cropfed.common.arrays import Arrays, Shapes
from cropfed.learning.examples import Examples
from cropfed.learning.method import Method, deviation_from, negative_variance
from cropfed.models.head import layer_names, standardise

if TYPE_CHECKING:
    from cropfed.learning.trainer import Trainer


class DenseHead(Method):
    """The first round begins by pooling each feature's mean and spread, to standardise by."""

    def warm_up(self) -> None:
        _ = self._trainer

    def start(self) -> Arrays:
        """Glorot's uniform start, drawn here so that the server needs no TensorFlow."""
        rng = np.random.default_rng([self.recipe.seed, 3])
        state: Arrays = {}
        for layer, shape in enumerate(pairwise((self.width, *self.recipe.hidden, self.classes))):
            limit = np.sqrt(6 / sum(shape))
            state[f"kernel_{layer}"] = rng.uniform(-limit, limit, shape).astype(np.float32)
            state[f"bias_{layer}"] = np.zeros(shape[1], np.float32)
        return state

    def steps(self, round_number: int) -> Sequence[str]:
        return ("scale", "train") if round_number == 1 else ("train",)

    def contribute(self, step: str, state: Arrays, examples: Examples, seed: Sequence[int]) -> Arrays:
        if step == "train":
            *_, weights = self._epochs(state, examples, self.recipe.epochs, seed)
            return weights
        x, xx = np.zeros(self.width), np.zeros(self.width)
        for features, _ in examples.chunks():
            x += features.sum(axis=0, dtype=np.float64)
            xx += np.square(features, dtype=np.float64).sum(axis=0)
        return {"x": x / len(examples), "xx": xx / len(examples)}

    def reply_shapes(self, step: str, state: Arrays) -> Shapes:
        if step == "train":
            return {name: state[name].shape for name in self._names}
        return {"x": (self.width,), "xx": (self.width,)}

    def implausible(self, step: str, arrays: Arrays) -> str | None:
        return negative_variance(arrays["x"], arrays["xx"]) if step == "scale" else None

    def combine(self, step: str, state: Arrays, mean: Arrays) -> Arrays:
        if step == "scale":
            mean = {"mean": mean["x"], "deviation": deviation_from(mean["x"], mean["xx"])}
        return state | {name: array.astype(np.float32) for name, array in mean.items()}

    def fit(self, examples: Examples) -> Iterator[Arrays]:
        """As many passes over the photos as the federation makes, with one optimiser throughout."""
        state = self.combine("scale", self.start(), self.contribute("scale", {}, examples, ()))
        for weights in self._epochs(state, examples, self.recipe.total_epochs, [self.recipe.seed]):
            yield state | weights

    @property
    def _names(self) -> list[str]:
        return layer_names(len(self.recipe.hidden) + 1)

    @cached_property
    def _trainer(self) -> "Trainer":
        from cropfed.learning.trainer import Trainer
        from cropfed.models.networks import build_head

        return Trainer(build_head(self.recipe, self.width, self.classes), self.recipe)

    def _epochs(self, state: Arrays, examples: Examples, epochs: int, seed: Sequence[int]) -> Iterator[Arrays]:
        features = np.concatenate([standardise(state, chunk) for chunk, _ in examples.chunks()])
        rng = np.random.default_rng(seed)
        self._trainer.reset([state[name] for name in self._names], rng)
        for _ in range(epochs):
            self._trainer.epoch(Examples(features, examples.labels), rng)
            yield dict(zip(self._names, self._trainer.weights(), strict=True))
