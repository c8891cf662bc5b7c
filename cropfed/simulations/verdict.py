"""Sets the federated model beside the centralised one and each farm alone, on the same held-out photos."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cropfed.common.arrays import Array, Arrays
from cropfed.common.progress import Progress
from cropfed.common.result import Comparison, FarmResult, FarmScores, Scores
from cropfed.learning.intervals import accuracy_interval, difference
from cropfed.learning.own_model import adapt, own_accuracy
from cropfed.partitions.dealing import Share
from cropfed.partitions.splits import Split
from cropfed.report.gallery import Case
from cropfed.simulations.baselines import train_here
from cropfed.simulations.study import Study

_ALONE = "Each farm alone"


def judge(
    study: Study,
    split: Split,
    shares: Sequence[Share],
    shared: Arrays,
    epsilons: Sequence[float | None],
    progress: Progress,
) -> tuple[dict[str, Any], list[Case]]:
    """The result's keys that compare models, and the federated model's cases for the report."""
    test, held_out, groups = split.test, study.examples(split.test), study.photos.groups[split.test]
    findings: dict[str, Any] = {"farms": []}
    models: dict[str, tuple[Scores, Array]] = {}

    def mark(name: str, state: Arrays) -> Array:
        probabilities, sure = study.method.verdicts(state, held_out)
        findings[name] = study.score(probabilities, test, sure)
        models[name] = findings[name].model_copy(update={"roc": None}), study.right(probabilities, test)
        return probabilities

    federated = study.method
    cases = study.cases(mark("federated", shared), test)
    if study.recipe.baselines:
        study = study.without_privacy()  # Nothing leaves a baseline, and noise would only weaken it.
        central = train_here(study, split.train, split.val, test, partial(progress.update, "Centralised model"))
        mark("centralised", central.state)
        findings |= {"centralised_epochs": central.epochs, "kept_epoch": central.kept_epoch}

    right_alone = np.zeros(len(test))
    for done, (share, epsilon) in enumerate(zip(shares, epsilons, strict=True)):
        own = None
        if study.recipe.baselines:
            progress.update(_ALONE, done, len(shares))
            state = train_here(study, share.train, share.val, test[:0], gauged=False).state
            probabilities = study.method.probabilities(state, held_out)
            models["alone"] = study.score(probabilities, test), study.right(probabilities, test)
            adapted = adapt(federated, shared, study.examples(share.train), share.name)
            own = own_accuracy(federated, study.examples(share.test), shared, adapted, (study.method, state))
            right_alone += models["alone"][1]
            progress.update(_ALONE, done + 1, len(shares))
        holds = study.photos.class_counts(share.train)
        # Reweighting all held-out photos is steadier than using the few that one farm would keep.
        weights = np.array([*holds.values()])[held_out.labels] / np.bincount(held_out.labels)[held_out.labels]
        scores = {name: _with_own_mix(*model, groups, weights) for name, model in models.items()}
        counts = {"train_photos": len(share.train), "test_photos": len(share.test), "per_class": holds}
        findings["farms"].append(
            FarmResult.model_validate({"name": share.name, "epsilon": epsilon, "own": own} | counts | scores)
        )

    if study.recipe.baselines:
        right_alone /= len(shares)
        findings["comparison"] = Comparison(
            alone_accuracy=right_alone.mean(),
            alone_interval=accuracy_interval(right_alone, groups),
            over_alone=difference(models["federated"][1], right_alone, groups),
            over_centralised=difference(models["federated"][1], models["centralised"][1], groups),
        )
    return findings, cases


def _with_own_mix(scores: Scores, right: Array, groups: Array, weights: Array) -> FarmScores:
    return FarmScores(
        **dict(scores),
        own_mix_accuracy=float(np.average(right, weights=weights)) if weights.any() else None,
        own_mix_interval=accuracy_interval(right, groups, weights) if weights.any() else None,
    )
