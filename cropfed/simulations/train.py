"""Centralised training on its own: one split, or cross-validation."""

from functools import partial
from pathlib import Path

import numpy as np

from cropfed.common.blas import one_thread
from cropfed.common.files import require_outside
from cropfed.common.progress import Progress
from cropfed.common.recipe import Recipe
from cropfed.common.result import Result
from cropfed.models.footprint import require_memory
from cropfed.partitions import splits
from cropfed.photos.layout import Listing
from cropfed.report.page import warm_up_report
from cropfed.report.run_folder import claim
from cropfed.simulations.baselines import train_here
from cropfed.simulations.study import Study


@one_thread()
def train_in_one_place(
    listing: Listing,
    out: Path,
    recipe: Recipe,
    *,
    folds: int | None,
    groups: Path | None,
    overwrite: bool,
    progress: Progress,
) -> Result:
    """With `folds`, the scores pool every fold's held-out photos, and the saved model has seen all photos."""
    require_outside(listing.root, out)
    require_memory(recipe, workers=0)
    warm_up_report()  # A light install learns now, not after training, that it cannot write one.
    with claim(out, overwrite=overwrite) as run:
        study = Study.prepare(listing, recipe, groups, progress)
        parts = [splits.hold_out(study.photos, recipe)] if folds is None else splits.folds(study.photos, recipe, folds)
        answers = []
        for number, split in enumerate(parts, 1):
            task = f"Fold {number} of {folds}" if folds else "Training"
            trained = train_here(study, split.train, split.val, split.test, partial(progress.update, task))
            answers.append(study.method.verdicts(trained.state, study.examples(split.test)))
        if folds:
            whole = splits.with_validation(study.photos, recipe, splits.Split(np.zeros_like(parts[0].held_out)))
            report = partial(progress.update, "Training on all photos")
            trained = train_here(study, whole.train, whole.val, whole.test, report)
        accuracies = [study.right(answer, split.test).mean() for (answer, _), split in zip(answers, parts, strict=True)]
        probabilities, sure = map(np.concatenate, zip(*answers, strict=True))
        tested = np.concatenate([split.test for split in parts])
        result = study.result(
            parts,
            trained.state,
            trained.epsilon,
            centralised=study.score(probabilities, tested, sure),
            fold_accuracies=accuracies if folds else None,
            centralised_epochs=trained.epochs,
            kept_epoch=trained.kept_epoch,
        )
        trunk = study.method.trunk_file(trained.state)
        run.begin(recipe)
        run.finish(result, recipe, trunk, trained.state, [] if folds else study.cases(probabilities, tested))
    return result
