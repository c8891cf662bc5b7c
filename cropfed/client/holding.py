"""One farm's photos, as its ClientApp knows them."""

from collections.abc import Sequence

from cropfed.common.errors import CropfedError
from cropfed.common.record import Record
from cropfed.learning.examples import Examples
from cropfed.photos.names import class_places
from cropfed.photos.store import Store, StoredRows


class Photos(Record):
    digests: list[str]
    classes: list[str]
    """The name of each photo's class."""


class Holding(Record):
    name: str
    store: Store
    train: Photos
    test: Photos

    def examples(self, photos: Photos, classes: Sequence[str]) -> Examples:
        """Labels are places in the run's class list, found by name."""
        labels = class_places(photos.classes, classes)
        if (labels < 0).any():
            raise CropfedError("it holds a class that is not on the run's list")
        return Examples(StoredRows(self.store, photos.digests), labels)

    def feature_seconds(self) -> float:
        return StoredRows(self.store, self.train.digests).seconds()
