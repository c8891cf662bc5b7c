"""Method `head`: a Keras dense head on frozen features, averaged round by round."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cropfed.common.arrays import Arrays, Shapes
from cropfed.learning.descent import Descent
from cropfed.learning.examples import Examples
from cropfed.learning.method import Turn, deviation_from, negative_variance
from cropfed.learning.privacy.ledger import Ledger
from cropfed.learning.privacy.noise import gaussian
from cropfed.models.head import standardise, unit_length

if TYPE_CHECKING:
    from cropfed.models.trainable import Trainable

_SCALE, _CENTRE = "scale", "centre"


class DenseHead(Descent):
    """It opens by pooling what standardises the features: mean and spread, or in private a noisy centre."""

    @property
    def _opening(self) -> Sequence[str]:
        return (_CENTRE if self.recipe.private else _SCALE,)

    def start(self) -> Arrays:
        return self._dense_start(self.recipe.hidden)

    def contribute(self, step: str, state: Arrays, examples: Examples, turn: Turn) -> Arrays:
        if step == _SCALE:
            x, xx = np.zeros(self.width), np.zeros(self.width)
            for features, _ in examples.chunks():
                x += features.sum(axis=0, dtype=np.float64)
                xx += np.square(features, dtype=np.float64).sum(axis=0)
            return {"x": x / len(examples), "xx": xx / len(examples)}
        if step == _CENTRE:
            return self._noisy_centre(examples, turn.ledger)
        return super().contribute(step, state, examples, turn)

    def reply_shapes(self, step: str, state: Arrays) -> Shapes:
        names = {_SCALE: ("x", "xx"), _CENTRE: ("centre",)}.get(step)
        return dict.fromkeys(names, (self.width,)) if names else super().reply_shapes(step, state)

    def implausible(self, step: str, arrays: Arrays) -> str | None:
        return negative_variance(arrays["x"], arrays["xx"]) if step == _SCALE else None

    def combine(self, step: str, state: Arrays, mean: Arrays) -> Arrays:
        if step == _SCALE:
            mean = {"mean": mean["x"], "deviation": deviation_from(mean["x"], mean["xx"])}
        return super().combine(step, state, mean)

    def _noisy_centre(self, examples: Examples, ledger: Ledger) -> Arrays:
        """A unit adds the mean of its photos' directions, which is no longer than 1."""
        units, noise = ledger.noisy_units(examples.unit_count), ledger.spend_on_mean()
        directions = np.concatenate([unit_length(features) for features, _ in examples.chunks()])
        return {"centre": (examples.shares @ directions + noise * gaussian(self.width)) / units}

    def _build(self) -> "Trainable":
        from cropfed.models.trainable import trainable_head

        return trainable_head(self.recipe, self.width, self.classes)

    def _ready(self, state: Arrays, examples: Examples) -> Examples:
        return replace(examples, inputs=np.concatenate([standardise(state, chunk) for chunk, _ in examples.chunks()]))
