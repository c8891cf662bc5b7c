"""Centralised training on its own: one split, or cross-validation."""

from pathlib import Path

import numpy as np

from cropfed.common.files import require_outside
from cropfed.common.progress import Progress
from cropfed.common.recipe import Recipe
from cropfed.common.result import Result
from cropfed.models.trunk import trunk_file
from cropfed.partitions import splits
from cropfed.photos.layout import list_photos
from cropfed.simulations.baselines import train_centralised
from cropfed.simulations.run_folder import claim
from cropfed.simulations.study import Study


def train_in_one_place(
    photos: Path,
    out: Path,
    recipe: Recipe,
    *,
    folds: int | None,
    groups: Path | None,
    overwrite: bool,
    progress: Progress,
) -> Result:
    """With `folds`, the scores pool every fold's held-out photos, and the saved model has seen all photos."""
    require_outside(photos, out)
    listing = list_photos(photos, by_farm=recipe.partition == "folders")
    with claim(out, overwrite=overwrite) as run:
        study = Study.prepare(listing, recipe, groups, progress)
        parts = [splits.hold_out(study.photos, recipe)] if folds is None else splits.folds(study.photos, recipe, folds)
        answers = []
        for number, split in enumerate(parts, 1):
            task = f"Fold {number} of {folds}" if folds else "Training"
            state, epochs = train_centralised(study, split.train, split.test, progress, task)
            answers.append(study.method.probabilities(state, study.examples(split.test)))
        if folds:
            everything = np.arange(len(study.photos.photos))
            state, epochs = train_centralised(study, everything, everything[:0], progress, "Training on all photos")
        accuracies = [study.right(answer, split.test).mean() for answer, split in zip(answers, parts, strict=True)]
        result = study.result(
            parts,
            centralised=study.score(np.concatenate(answers), np.concatenate([s.test for s in parts]), curves=True),
            fold_accuracies=accuracies if folds else None,
            centralised_epochs=epochs,
        )
        run.begin(recipe)
        run.finish(result, recipe, trunk_file(recipe).read_bytes(), state)
    return result
