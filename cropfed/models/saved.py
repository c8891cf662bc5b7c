"""The saved model: classes, preparation, a LiteRT trunk and a head. It needs no TensorFlow and no hub."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import numpy as safetensors

from cropfed.common.arrays import Array, Arrays
from cropfed.common.errors import CropfedError
from cropfed.common.files import write_atomically
from cropfed.common.recipe import Preparation, Recipe
from cropfed.common.record import Record, parse_stored
from cropfed.models.head import apply_head
from cropfed.models.litert import LiteRunner
from cropfed.photos.decode import BadPhotoError
from cropfed.photos.encoding import Encoder, encode_files

_CARD, _TRUNK, _HEAD = "model.json", "trunk.tflite", "head.safetensors"


class Card(Record):
    format: int = 1
    classes: list[str]
    preparation: Preparation
    model: str
    method: str
    features: str
    synthetic: bool
    sha256: dict[str, str]


def save_model(
    folder: Path, recipe: Recipe, classes: list[str], trunk: bytes, head: Arrays, *, synthetic: bool
) -> None:
    files = {_TRUNK: trunk, _HEAD: safetensors.save({k: np.ascontiguousarray(v) for k, v in head.items()})}
    card = Card(
        classes=classes,
        preparation=recipe.preparation,
        model=recipe.model,
        method=recipe.method,
        features=recipe.features,
        synthetic=synthetic,
        sha256={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    )
    draft, old = (folder.with_name(f".{folder.name}.{suffix}") for suffix in ("draft", "old"))
    for leftover in (draft, old):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir()
    for name, content in (files | {_CARD: card.model_dump_json(indent=2).encode()}).items():
        write_atomically(draft / name, content)
    if folder.exists():
        folder.rename(old)
    draft.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


@dataclass(frozen=True)
class SavedModel:
    card: Card
    trunk: LiteRunner
    head: Arrays

    @classmethod
    def open(cls, path: Path) -> Self:
        """From a run's folder, or from the model folder inside it."""
        folder = path if (path / _CARD).is_file() else path / "model"
        if not (folder / _CARD).is_file():
            raise CropfedError(f"{path} holds no model. Give the --out folder of a finished run.")
        card = parse_stored(Card, (folder / _CARD).read_bytes(), folder / _CARD)

        def read(name: str) -> bytes:
            content = (folder / name).read_bytes() if (folder / name).is_file() else b""
            if hashlib.sha256(content).hexdigest() != card.sha256.get(name):
                raise CropfedError(f"{folder / name} is missing or damaged. Copy the whole model folder again.")
            return content

        return cls(card, LiteRunner(read(_TRUNK)), safetensors.load(read(_HEAD)))

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    def probabilities(self, pixels: Array) -> Array:
        """For RGB pixels from 0 to 255, shaped (photos, size, size, 3)."""
        return apply_head(self.head, self.trunk(pixels))

    def read(self, paths: Sequence[Path]) -> Iterator[Array | BadPhotoError]:
        """Each file's class probabilities or its fault, in order. Nothing is written to the cache."""
        for batch in encode_files(paths, [Encoder(self.card.preparation, self.trunk)]):
            features = [row for _, _, row in batch.entries[0]]
            rows = iter(apply_head(self.head, np.stack(features)) if features else ())
            for outcome in batch.outcomes:
                yield next(rows) if isinstance(outcome, str) else outcome
