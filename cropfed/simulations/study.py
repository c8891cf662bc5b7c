"""Photos made ready for one recipe: what simulations and centralised training both start from."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from cropfed.common.arrays import Array
from cropfed.common.progress import Progress
from cropfed.common.recipe import Recipe
from cropfed.common.result import Result, Scores
from cropfed.learning.examples import Examples
from cropfed.learning.intervals import accuracy_interval
from cropfed.learning.method import Method
from cropfed.learning.methods import method_for
from cropfed.learning.metrics import scores, tally
from cropfed.models.trunk import trunk_encoder
from cropfed.partitions.splits import Split, describe
from cropfed.photos.collection import Collection, collect
from cropfed.photos.layout import Listing
from cropfed.photos.store import Store, StoredRows
from cropfed.photos.synthetic import is_synthetic
from cropfed.report.warnings import warnings_for


@dataclass(frozen=True)
class Study:
    recipe: Recipe
    photos: Collection
    store: Store
    method: Method

    @classmethod
    def prepare(cls, listing: Listing, recipe: Recipe, groups: Path | None, progress: Progress) -> Self:
        encoder = trunk_encoder(recipe, progress)
        photos = collect(listing, [encoder], groups, progress)
        return cls(recipe, photos, encoder.store, method_for(recipe, len(photos.classes)))

    def rows(self, indices: Array) -> StoredRows:
        return StoredRows(self.store, [self.photos.digests[index] for index in indices])

    def examples(self, indices: Array) -> Examples:
        return Examples(self.rows(indices), self.photos.labels[indices])

    def right(self, probabilities: Array, indices: Array) -> Array:
        return np.asarray(probabilities.argmax(axis=1) == self.photos.labels[indices])

    def score(self, probabilities: Array, indices: Array, *, curves: bool = False) -> Scores:
        found = scores(tally(probabilities, self.photos.labels[indices]), self.photos.classes, curves=curves)
        interval = accuracy_interval(self.right(probabilities, indices), self.photos.groups[indices])
        return found.model_copy(update={"interval": interval})

    def result(self, splits: list[Split], **findings: Any) -> Result:
        # A shared result should not tell where its author keeps files.
        weights = self.recipe.weights and Path(self.recipe.weights).name
        result = Result(
            cropfed=version("cropfed"),
            classes=self.photos.classes,
            recipe=self.recipe.model_dump(mode="json") | {"weights": weights},
            synthetic=any(is_synthetic(photo.path) for photo in self.photos.photos),
            photos=self.photos.summary(),
            split=describe(self.photos, self.recipe, splits),
            warnings=[],
            **findings,
        )
        return result.model_copy(update={"warnings": warnings_for(result)})
