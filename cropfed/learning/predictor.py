"""A saved model at work: predictions for files and folders, and scores on labelled photos."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cropfed.common.errors import CropfedError
from cropfed.common.files import StrPath, absolute, printable
from cropfed.common.progress import SILENT, Progress
from cropfed.common.record import Record
from cropfed.common.result import Evaluation
from cropfed.learning.metrics import scores, tally
from cropfed.models.saved import SavedModel
from cropfed.photos.decode import BadPhotoError
from cropfed.photos.layout import list_photos, name_skipped
from cropfed.photos.names import class_places
from cropfed.photos.walk import walk


class Prediction(Record):
    """For a file that cannot be used, `error` says why and the rest is empty."""

    path: str
    label: str | None
    best: str | None
    probabilities: dict[str, float]
    error: str | None = None


class Model(SavedModel):
    """What `cropfed.load` returns."""

    def predict(self, *photos: StrPath | list[StrPath]) -> list[Prediction]:
        """One prediction for each file, and for each photo below each folder."""
        return list(self.predictions(*photos))

    def predictions(self, *photos: StrPath | list[StrPath]) -> Iterator[Prediction]:
        """As `predict`, but one at a time."""
        given = [Path(each).expanduser() for one in photos for each in (one if isinstance(one, list) else [one])]
        paths = [file for path in given for file in _files(path)]
        for path, outcome in zip(paths, self.read(paths), strict=True):
            if isinstance(outcome, BadPhotoError):
                yield Prediction(path=printable(path), label=None, best=None, probabilities={}, error=str(outcome))
            else:
                best, odds = (
                    self.classes[outcome.argmax()],
                    dict(zip(self.classes, outcome.tolist(), strict=True)),
                )
                yield Prediction(path=printable(path), label=best, best=best, probabilities=odds)

    def evaluate(self, photos: StrPath, progress: Progress = SILENT) -> Evaluation:
        """Score a folder of class folders. Those are matched by name, and unknown ones are left out."""
        listing = list_photos(absolute(photos), classes=self.classes)
        places = class_places([photo.label for photo in listing.photos], self.classes)
        known = [(photo.path, place) for photo, place in zip(listing.photos, places, strict=True) if place >= 0]
        unknown = Counter(photo.label for photo, place in zip(listing.photos, places, strict=True) if place < 0)
        skipped, rows, labels = dict(listing.skipped), [], []
        outcomes = self.read([path for path, _ in known])
        for done, ((path, place), outcome) in enumerate(zip(known, outcomes, strict=True), 1):
            if isinstance(outcome, BadPhotoError):
                skipped[path] = str(outcome)
            else:
                rows.append(outcome)
                labels.append(place)
            progress.update("Reading photos", done, len(known))
        if not rows:
            raise CropfedError(
                f"{listing.root} has no readable photo of a class that the model knows. Name its folders "
                f"after these: {', '.join(self.classes)}."
            )
        return Evaluation(
            **dict(scores(tally(np.stack(rows), np.array(labels)), self.classes)),
            classes=self.classes,
            answered=1.0,  # The model has no way to decline a photo.
            unknown_classes=unknown,
            skipped=name_skipped(listing.root, skipped),
        )


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    tree, unreadable = walk(path)
    if not tree.everything():
        raise CropfedError(f"There are no photos in {path}.")
    return [*tree.everything(), *unreadable]
