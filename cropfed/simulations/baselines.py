"""The models that a federation is measured against: all photos in one place, and each farm alone."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from cropfed.common.arrays import Array, Arrays
from cropfed.common.errors import CropfedError
from cropfed.common.probes import Probe
from cropfed.common.progress import Progress
from cropfed.common.result import CENTRALISED, Comparison, FarmResult, FarmScores, Node, Round, Scores
from cropfed.learning.intervals import accuracy_interval, difference
from cropfed.partitions.dealing import Share
from cropfed.simulations.study import Study


def train_centralised(
    study: Study, train: Array, test: Array, progress: Progress, task: str = "Centralised model"
) -> tuple[Arrays, list[Round]]:
    """Probed like a round of the federation: training and scoring, with the features charged to the first."""
    study.method.warm_up()
    states, held_out = study.method.fit(study.examples(train)), study.examples(test)
    state: Arrays = {}
    epochs: list[Round] = []
    for number in range(1, study.recipe.total_epochs + 1):
        progress.update(task, number - 1, study.recipe.total_epochs)
        with Probe() as probe:
            state = _finite(next(states))
            scored = study.score(study.method.probabilities(state, held_out), test) if len(test) else None
        usage = probe.usage.charged(study.rows(train).seconds() if number == 1 else 0.0)
        epochs.append(
            Round(
                round=number,
                seconds=usage.seconds,
                accuracy=scored.accuracy if scored else None,
                loss=scored.loss if scored else None,
                nodes=[Node(name=CENTRALISED, **usage.model_dump())],
            )
        )
    progress.update(task, len(epochs), len(epochs))
    return state, epochs


def compare_farms(
    study: Study,
    shares: Sequence[Share],
    test: Array,
    federated: Array,
    centralised: Array,
    progress: Progress,
) -> tuple[list[FarmResult], Comparison]:
    """Train each farm alone, and set it beside the two shared models' probabilities on the same photos."""
    photos, held_out = study.photos, study.examples(test)
    shared = {
        name: (study.score(probabilities, test), study.right(probabilities, test))
        for name, probabilities in (("federated", federated), ("centralised", centralised))
    }
    farms, right_alone = list[FarmResult](), np.zeros(len(test))
    for share in shares:
        progress.update("Each farm alone", len(farms), len(shares))
        state = _finite(deque(study.method.fit(study.examples(share.train)), maxlen=1)[0])
        alone = study.method.probabilities(state, held_out)
        models = shared | {"alone": (study.score(alone, test), study.right(alone, test))}
        right_alone += models["alone"][1]
        holds = photos.class_counts(share.train)
        # Reweighting all held-out photos is steadier than using the few that one farm would keep.
        weights = np.array([*holds.values()])[held_out.labels] / np.bincount(held_out.labels)[held_out.labels]
        farms.append(
            FarmResult(
                name=share.name,
                train_photos=len(share.train),
                test_photos=len(share.test),
                per_class=holds,
                **{name: _with_own_mix(*model, photos.groups[test], weights) for name, model in models.items()},
            )
        )
    progress.update("Each farm alone", len(farms), len(shares))
    right_alone /= len(shares)
    return farms, Comparison(
        alone_accuracy=right_alone.mean(),
        alone_interval=accuracy_interval(right_alone, photos.groups[test]),
        over_alone=difference(shared["federated"][1], right_alone, photos.groups[test]),
        over_centralised=difference(shared["federated"][1], shared["centralised"][1], photos.groups[test]),
    )


def _with_own_mix(scores: Scores, right: Array, groups: Array, weights: Array) -> FarmScores:
    return FarmScores(
        **dict(scores),
        own_mix_accuracy=float(np.average(right, weights=weights)) if weights.any() else None,
        own_mix_interval=accuracy_interval(right, groups, weights) if weights.any() else None,
    )


def _finite(state: Arrays) -> Arrays:
    if not all(np.isfinite(array).all() for array in state.values()):
        raise CropfedError("Training diverged: the weights are no longer finite. Lower the recipe's learning_rate.")
    return state
