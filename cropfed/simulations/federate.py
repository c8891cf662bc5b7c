"""Hands one study's farms to a running engine, from the start or from a checkpoint."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from cropfed.client.holding import Holding
from cropfed.common.arrays import Arrays
from cropfed.common.errors import CropfedError
from cropfed.common.files import write_atomically
from cropfed.common.limits import MAX_PHOTOS
from cropfed.common.progress import Progress
from cropfed.common.recipe import Recipe
from cropfed.common.recipe_file import load_recipe
from cropfed.common.result import Round
from cropfed.learning.privacy.accounting import epsilon_of
from cropfed.learning.privacy.ledger import Ledger, open_ledger
from cropfed.models.weights import weights_digest
from cropfed.partitions.dealing import Share
from cropfed.partitions.splits import Split
from cropfed.report.page import warm_up_report
from cropfed.server.checkpoint import Checkpoint, Checkpoints, Mark
from cropfed.server.job import Job
from cropfed.simulations.engine import Engine
from cropfed.simulations.run_folder import RunFolder
from cropfed.simulations.study import Study

# Changing these leaves the finished rounds as they would have been.
_FREE_ON_RESUME = {"rounds", "patience", "quorum", "round_timeout", "baselines", "weights"}
_ROUNDS = "Federated rounds"


@dataclass(frozen=True)
class Federated:
    state: Arrays
    rounds: list[Round]
    kept_round: int
    epsilons: list[float | None]
    """Each farm's."""
    epsilon: float | None
    """The model's."""


def require_same_recipe(run: RunFolder, recipe: Recipe) -> None:
    earlier = load_recipe(run.recipe_file)
    for key in sorted(Recipe.model_fields.keys() - _FREE_ON_RESUME):
        if getattr(earlier, key) != getattr(recipe, key):
            raise CropfedError(
                f"The run in {run.path} has {key} = {getattr(earlier, key)}, not {getattr(recipe, key)}. "
                f"Resume it with --recipe {run.recipe_file}, or start again with --overwrite."
            )


def federate(
    engine: Engine,
    study: Study,
    split: Split,
    shares: Sequence[Share],
    run: RunFolder,
    *,
    resume: bool,
    progress: Progress,
) -> Federated:
    recipe, checkpoints = study.recipe, Checkpoints(run.checkpoints)
    name = next(n for n in map(str, itertools.count(1)) if not engine.handover.job(n).exists())
    fingerprint = hashlib.sha256(weights_digest(recipe).encode())
    for place, share in enumerate(shares):
        train, val, test = map(study.stored, (share.train, share.val, share.test))
        holding = Holding(name=share.name, train=train, val=val, test=test, ledger=checkpoints.ledger(place))
        write_atomically(engine.handover.holding(name, place), holding.model_dump_json())
        fingerprint.update(holding.model_dump_json(exclude={"ledger"}).encode())
    _begin(study, run, fingerprint.hexdigest(), len(shares), resume)

    job = Job(
        name=name,
        recipe=recipe,
        classes=study.photos.classes,
        farms=[share.name for share in shares],
        most_photos=MAX_PHOTOS if recipe.private else len(study.photos.photos),  # A noisy count can be larger.
        checkpoints=checkpoints.folder,
        held_out=study.stored(split.test) if recipe.private else None,
    )
    progress.update(_ROUNDS, 0, recipe.total_rounds)
    engine.submit(job)
    # Flower is usually still starting, so load now what the baselines and the report will need.
    if recipe.baselines and recipe.method == "head":
        study.without_privacy().method.warm_up()
    warm_up_report()
    done = 0

    def follow() -> None:
        nonlocal done
        while checkpoints.log(done + 1):
            done += 1
            progress.update(_ROUNDS, done, recipe.total_rounds)

    engine.wait(job, follow)
    mark = checkpoints.load().mark
    progress.update(_ROUNDS, mark.round, mark.round)
    ledgers = [Ledger(recipe, checkpoints.ledger(place)) for place in range(len(shares))]
    return Federated(
        state=checkpoints.load(mark.best.round).state,
        rounds=[log for number in range(mark.round) if (log := checkpoints.log(number + 1))],
        kept_round=mark.best.round,
        epsilons=[ledger.epsilon() if recipe.private else None for ledger in ledgers],
        epsilon=_worst_epsilon(study, shares, ledgers) if recipe.private else None,
    )


def _worst_epsilon(study: Study, shares: Sequence[Share], ledgers: Sequence[Ledger]) -> float:
    """Over all groups of copies. One that lies on several farms is exposed by each of them."""
    holders = defaultdict(set)
    for place, share in enumerate(shares):
        for group in study.photos.groups[share.train].tolist():
            holders[group].add(place)
    return max(
        epsilon_of([release for place in places for release in ledgers[place].releases()], study.recipe.delta)
        for places in set(map(frozenset, holders.values()))
    )


def _begin(study: Study, run: RunFolder, fingerprint: str, farms: int, resume: bool) -> None:
    checkpoints = Checkpoints(run.checkpoints)
    if resume and checkpoints.exist():
        mark = checkpoints.load().mark
        if mark.fingerprint != fingerprint:
            raise CropfedError(
                f"The photos, groups or weights are not those that the run in {run.path} started with. "
                "Give the same ones, or start again with --overwrite."
            )
        if mark.round > study.recipe.total_rounds:
            raise CropfedError(f"The run in {run.path} has done {mark.round} rounds. Ask for that many or more.")
        for place in range(farms if study.recipe.private else 0):
            Ledger(study.recipe, checkpoints.ledger(place)).releases()  # Refuses one that is missing or damaged.
        run.begin(study.recipe, resuming=True)
    elif resume and (run.path / "result.json").exists():
        raise CropfedError(f"The run in {run.path} has no checkpoint. Choose another --out, or use --overwrite.")
    else:
        state = study.method.start()
        run.begin(study.recipe)
        run.checkpoints.mkdir()
        for place in range(farms if study.recipe.private else 0):
            open_ledger(checkpoints.ledger(place))
        checkpoints.save(Checkpoint(Mark(round=0, fingerprint=fingerprint), state))
