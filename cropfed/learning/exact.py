"""Method `exact`: ridge regression on frozen features, in closed form (Fed3R, ICML 2024).

The weighted mean of the farms' moments is the pooled moments, so one round gives the centralised
model however the photos are spread.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from cropfed.common.arrays import Array, Arrays, Shapes
from cropfed.learning.examples import Examples
from cropfed.learning.method import Method, Turn, deviation_from, negative_variance
from cropfed.learning.privacy.ledger import Ledger

MOMENTS = "moments"

# Turns regression scores, which lie near 0 and 1, into logits. Chosen for the least held-out loss.
_SHARPNESS = 8.0


class Exact(Method):
    def steps(self, round_number: int) -> Sequence[str]:
        return (MOMENTS,)

    def contribute(self, step: str, state: Arrays, examples: Examples, turn: Turn) -> Arrays:
        x, xx, xy = (
            np.zeros(self.width),
            np.zeros((self.width, self.width)),
            np.zeros((self.width, self.classes)),
        )
        for chunk, labels in examples.chunks():
            features = chunk.astype(np.float64)
            x += features.sum(axis=0)
            xx += features.T @ features
            xy += features.T @ np.eye(self.classes)[labels]
        sums = {
            "x": x,
            "xx": xx[self._upper()],
            "xy": xy,
            "y": np.bincount(examples.labels, minlength=self.classes),
        }
        return {name: total / len(examples) for name, total in sums.items()}

    def reply_shapes(self, step: str, state: Arrays) -> Shapes:
        width, classes = self.width, self.classes
        return {"x": (width,), "xx": (width * (width + 1) // 2,), "xy": (width, classes), "y": (classes,)}

    def implausible(self, step: str, arrays: Arrays) -> str | None:
        if (arrays["y"] < 0).any() or not np.isclose(arrays["y"].sum(), 1):
            return "its class shares do not add up to 1"
        if not np.allclose(arrays["xy"].sum(axis=1), arrays["x"], atol=1e-6):
            return "its class means do not add up to its mean"
        diagonal = np.concatenate([[0], np.cumsum(np.arange(self.width, 1, -1))])
        return negative_variance(arrays["x"], arrays["xx"][diagonal])

    def combine(self, step: str, state: Arrays, mean: Arrays) -> Arrays:
        x, y = mean["x"], mean["y"]
        xx = np.empty((self.width, self.width))
        xx[self._upper()] = xx.T[self._upper()] = mean["xx"]
        deviation = deviation_from(x, xx.diagonal())
        correlation = (xx - np.outer(x, x)) / np.outer(deviation, deviation)
        correlation[np.diag_indices(self.width)] += self.recipe.ridge
        kernel = np.linalg.solve(correlation, (mean["xy"] - np.outer(x, y)) / deviation[:, None])
        head = {"mean": x, "deviation": deviation, "kernel_0": _SHARPNESS * kernel, "bias_0": _SHARPNESS * y}
        return {name: array.astype(np.float32) for name, array in head.items()}

    def fit(self, examples: Examples, ledger: Ledger) -> Iterator[Arrays]:
        yield self.combine(MOMENTS, {}, self.contribute(MOMENTS, {}, examples, Turn(ledger)))

    def _upper(self) -> Array:
        """xxᵀ is symmetric, so only this half travels."""
        return ~np.tri(self.width, k=-1, dtype=bool)
