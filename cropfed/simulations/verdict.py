"""Sets the federated model beside the centralised one and each farm alone, on the same held-out photos."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cropfed.common.arrays import Array
from cropfed.common.progress import Progress
from cropfed.common.result import Comparison, FarmResult, FarmScores, Scores
from cropfed.learning.intervals import accuracy_interval, difference
from cropfed.partitions.dealing import Share
from cropfed.partitions.splits import Split
from cropfed.simulations.baselines import train_here
from cropfed.simulations.study import Study

_ALONE = "Each farm alone"


def judge(
    study: Study,
    split: Split,
    shares: Sequence[Share],
    federated: Array,
    epsilons: Sequence[float | None],
    progress: Progress,
) -> dict[str, Any]:
    """The result's keys that compare models, from the federated model's held-out probabilities."""
    test, held_out, groups = split.test, study.examples(split.test), study.photos.groups[split.test]
    findings: dict[str, Any] = {"federated": study.score(federated, test, curves=True), "farms": []}

    def marked(probabilities: Array) -> tuple[Scores, Array]:
        return study.score(probabilities, test), study.right(probabilities, test)

    models = {"federated": marked(federated)}
    if study.recipe.baselines:
        study = study.without_privacy()  # Nothing leaves a baseline, and noise would only weaken it.
        central = train_here(study, split.train, split.val, test, partial(progress.update, "Centralised model"))
        probabilities = study.method.probabilities(central.state, held_out)
        models["centralised"] = marked(probabilities)
        findings["centralised"] = study.score(probabilities, test, curves=True)
        findings |= {"centralised_epochs": central.epochs, "kept_epoch": central.kept_epoch}

    right_alone = np.zeros(len(test))
    for done, (share, epsilon) in enumerate(zip(shares, epsilons, strict=True)):
        if study.recipe.baselines:
            progress.update(_ALONE, done, len(shares))
            state = train_here(study, share.train, share.val, test[:0]).state
            models["alone"] = marked(study.method.probabilities(state, held_out))
            right_alone += models["alone"][1]
            progress.update(_ALONE, done + 1, len(shares))
        holds = study.photos.class_counts(share.train)
        # Reweighting all held-out photos is steadier than using the few that one farm would keep.
        weights = np.array([*holds.values()])[held_out.labels] / np.bincount(held_out.labels)[held_out.labels]
        scores = {name: _with_own_mix(*model, groups, weights) for name, model in models.items()}
        counts = {"train_photos": len(share.train), "test_photos": len(share.test), "per_class": holds}
        findings["farms"].append(FarmResult.model_validate({"name": share.name, "epsilon": epsilon} | counts | scores))

    if study.recipe.baselines:
        right_alone /= len(shares)
        findings["comparison"] = Comparison(
            alone_accuracy=right_alone.mean(),
            alone_interval=accuracy_interval(right_alone, groups),
            over_alone=difference(models["federated"][1], right_alone, groups),
            over_centralised=difference(models["federated"][1], models["centralised"][1], groups),
        )
    return findings


def _with_own_mix(scores: Scores, right: Array, groups: Array, weights: Array) -> FarmScores:
    return FarmScores(
        **dict(scores),
        own_mix_accuracy=float(np.average(right, weights=weights)) if weights.any() else None,
        own_mix_interval=accuracy_interval(right, groups, weights) if weights.any() else None,
    )
