"""Hands one study's farms to a running engine, from the start or from a checkpoint."""

import hashlib
import itertools
from collections.abc import Sequence

from cropfed.client.holding import Holding, Photos
from cropfed.common.arrays import Array, Arrays
from cropfed.common.errors import CropfedError
from cropfed.common.files import write_atomically
from cropfed.common.progress import Progress
from cropfed.common.recipe import Recipe
from cropfed.common.recipe_file import load_recipe
from cropfed.common.result import Round
from cropfed.partitions.dealing import Share
from cropfed.report.page import warm_up_report
from cropfed.server.checkpoint import Checkpoints, Mark
from cropfed.server.job import Job
from cropfed.simulations.engine import Engine
from cropfed.simulations.run_folder import RunFolder
from cropfed.simulations.study import Study

# Changing these leaves the finished rounds as they would have been.
_FREE_ON_RESUME = {"rounds", "quorum", "round_timeout", "weights"}
_ROUNDS = "Federated rounds"


def require_same_recipe(run: RunFolder, recipe: Recipe) -> None:
    earlier = load_recipe(run.recipe_file)
    for key in sorted(Recipe.model_fields.keys() - _FREE_ON_RESUME):
        if getattr(earlier, key) != getattr(recipe, key):
            raise CropfedError(
                f"The run in {run.path} has {key} = {getattr(earlier, key)}, not {getattr(recipe, key)}. "
                f"Resume it with --recipe {run.recipe_file}, or start again with --overwrite."
            )


def federate(
    engine: Engine, study: Study, shares: Sequence[Share], run: RunFolder, *, resume: bool, progress: Progress
) -> tuple[Arrays, list[Round]]:
    """The federated model and the log of all its rounds."""
    name = next(n for n in map(str, itertools.count(1)) if not engine.handover.job(n).exists())
    fingerprint = hashlib.sha256()
    for place, share in enumerate(shares):
        holding = Holding(
            name=share.name,
            store=study.store,
            train=_photos(study, share.train),
            test=_photos(study, share.test),
        ).model_dump_json()
        write_atomically(engine.handover.holding(name, place), holding)
        fingerprint.update(holding.encode())
    checkpoints = _begin(study, run, fingerprint.hexdigest(), resume)

    total, rounds = study.recipe.total_rounds, list[Round]()

    def follow() -> None:
        while len(rounds) < total and (log := checkpoints.log(len(rounds) + 1)):
            rounds.append(log)
            progress.update(_ROUNDS, len(rounds), total)

    job = Job(
        name=name,
        recipe=study.recipe,
        classes=study.photos.classes,
        farms=[share.name for share in shares],
        most_photos=len(study.photos.photos),
        checkpoints=checkpoints.folder,
    )
    progress.update(_ROUNDS, 0, total)
    engine.submit(job)
    # Flower is usually still starting, so load now what the baselines and the report will need.
    study.method.warm_up()
    warm_up_report()
    engine.wait(job, follow)
    rounds.clear()  # An interrupted run may have left a log whose round was then run again.
    follow()
    return checkpoints.load()[1], rounds


def _photos(study: Study, indices: Array) -> Photos:
    photos = study.photos
    return Photos(
        digests=[photos.digests[index] for index in indices],
        classes=[photos.classes[label] for label in photos.labels[indices]],
    )


def _begin(study: Study, run: RunFolder, fingerprint: str, resume: bool) -> Checkpoints:
    checkpoints = Checkpoints(run.checkpoints)
    if resume and checkpoints.exist():
        mark, _ = checkpoints.load()
        if mark.fingerprint != fingerprint:
            raise CropfedError(
                f"The photos, groups or weights are not those that the run in {run.path} started with. "
                "Give the same ones, or start again with --overwrite."
            )
        if mark.round > study.recipe.total_rounds:
            raise CropfedError(f"The run in {run.path} has done {mark.round} rounds. Ask for that many or more.")
        run.begin(study.recipe, resuming=True)
    elif resume and (run.path / "result.json").exists():
        raise CropfedError(f"The run in {run.path} has no checkpoint. Choose another --out, or use --overwrite.")
    else:
        state = study.method.start()
        run.begin(study.recipe)
        checkpoints.save(Mark(round=0, fingerprint=fingerprint), state)
    return checkpoints
