"""Writes a model as one .keras or .tflite file, and keeps it only if it answers as the model does."""

import json
import warnings
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from cropfed.common.arrays import Array
from cropfed.common.blas import one_thread
from cropfed.common.errors import CropfedError
from cropfed.common.files import replacing
from cropfed.common.progress import Progress
from cropfed.common.quiet import native_output_hidden
from cropfed.common.record import Record
from cropfed.models.convert import to_litert
from cropfed.models.doubt import REASONS, SURE
from cropfed.models.saved import SavedModel
from cropfed.photos.encoding import Encoder, encode_files
from cropfed.photos.layout import list_photos
from cropfed.photos.names import class_places
from cropfed.photos.prepare import prepare
from cropfed.photos.synthetic import CLASSES, draw_leaf
from cropfed.photos.textures import draw_texture

FORMATS = ("keras", "tflite")
# The largest mean difference in a probability that each precision may make.
_TOLERANCES = {"float32": 1e-3, "float16": 0.02, "int8": 0.1}
_MOST_OTHER_DOUBTS = 0.15
_DRAWN = 32

Runner = Callable[[Array], Array]


class Exported(Record):
    path: Path
    bytes: int
    compared: int
    """On this many pictures, which were drawn ones unless photos were given."""
    agreement: float
    """The share with the same best class, and a label from both or from neither."""
    largest_difference: float
    accuracy: float | None = None
    export_accuracy: float | None = None


def export_model(
    model: SavedModel,
    out: Path,
    kind: str,
    precision: str,
    photos: Path | None,
    weights: Path | None,
    progress: Progress,
) -> Exported:
    if kind not in FORMATS or out.suffix != f".{kind}":
        raise CropfedError("Give --format keras or tflite, and an --out file whose name ends in the same.")
    if precision not in _TOLERANCES or (kind == "keras" and precision != "float32"):
        raise CropfedError("The precision is float32, or for tflite also float16 or int8.")
    pictures = _photos(model, photos) if photos else _drawn(model)
    from cropfed.models.whole_network import whole_network

    progress.update("Converting", 0, None)
    network = whole_network(model, weights)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as draft:
        if kind == "keras":
            with warnings.catch_warnings(action="ignore"):
                network.save(draft)
        else:
            draft.write_bytes(to_litert(network, precision))
        # A .keras file is a zip, and LiteRT's own convention for labels is a zip at the file's end.
        with zipfile.ZipFile(draft, "a") as archive:
            archive.writestr("cropfed.json", json.dumps(_settings(model), ensure_ascii=False, indent=2))
        progress.update("Converting", 1, 1)
        run = _keras_file(draft) if kind == "keras" else _litert_file(draft)
        with one_thread(scipy=False), ThreadPoolExecutor(1) as beside:

            def compare(pixels: Array, labels: Array) -> tuple[Array, Array, Array]:
                expected, exported = beside.submit(model.verdicts, pixels), run(pixels)
                return expected.result(), exported, labels

            batches = list(starmap(compare, pictures))
        if not batches:
            raise CropfedError(f"No photo in {photos} can be read.")
        ours, theirs, labels = map(np.concatenate, zip(*batches, strict=True))
        differences = np.abs(ours - theirs)[:, :-1].max(axis=1)
        sure = [each[:, -1] == SURE for each in (ours, theirs)]
        if not differences.mean() <= _TOLERANCES[precision] or np.mean(sure[0] != sure[1]) > _MOST_OTHER_DOUBTS:
            raise CropfedError(
                f"The export's probabilities differ from the model's by {differences.mean():.3f} on average, and its "
                f"doubts on {np.mean(sure[0] != sure[1]):.0%} of the pictures, so it was not kept. If the run had its "
                "own --weights, give them here too. Otherwise use a higher precision."
            )
    best = [each[:, :-1].argmax(axis=1) for each in (ours, theirs)]
    accuracies = [float((each == labels)[labels >= 0].mean()) if (labels >= 0).any() else None for each in best]
    return Exported(
        path=out,
        bytes=out.stat().st_size,
        compared=len(labels),
        agreement=np.mean((best[0] == best[1]) & (sure[0] == sure[1])),
        largest_difference=differences.max(),
        accuracy=accuracies[0],
        export_accuracy=accuracies[1],
    )


def _settings(model: SavedModel) -> dict[str, object]:
    card = model.card
    about = {"format": 1, "classes": card.classes, "reasons": REASONS, "model": card.model, "synthetic": card.synthetic}
    return about | dict(card.preparation)


def _photos(model: SavedModel, root: Path) -> Iterator[tuple[Array, Array]]:
    """Listed at once, so that a mistyped folder costs no conversion."""
    listed = list_photos(root, classes=model.classes).photos
    labels = iter(class_places([photo.label for photo in listed], model.classes))

    def batches() -> Iterator[tuple[Array, Array]]:
        for batch in encode_files([photo.path for photo in listed], [Encoder(model.card.preparation, np.asarray)]):
            if own := [
                label for outcome, label in zip(batch.outcomes, labels, strict=False) if isinstance(outcome, str)
            ]:
                yield np.stack([row for _, _, row in batch.entries[0]]), np.array(own)

    return batches()


def _drawn(model: SavedModel) -> Iterator[tuple[Array, Array]]:
    rng = np.random.default_rng(1)
    images = [draw_leaf(CLASSES[n // 2 % len(CLASSES)], rng) if n % 2 else draw_texture(rng) for n in range(_DRAWN)]
    yield np.stack([prepare(image, model.card.preparation) for image in images]), np.full(_DRAWN, -1)


def _keras_file(path: Path) -> Runner:
    from cropfed.common.backend import keras

    network = keras.saving.load_model(path)
    return lambda pixels: np.hstack(network.predict_on_batch(pixels.astype(np.float32)))


def _litert_file(path: Path) -> Runner:
    with native_output_hidden():
        interpreter = Interpreter(model_content=path.read_bytes())
        interpreter.allocate_tensors()

    def run(photo: Array) -> Array:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], photo[None].astype(np.float32))
        interpreter.invoke()
        return np.hstack([interpreter.get_tensor(each["index"])[0] for each in interpreter.get_output_details()])

    return lambda pixels: np.stack(list(map(run, pixels)))
