"""What a reader must know before trusting a run's figures."""

from collections import defaultdict

from cropfed.common.result import Result, Scores
from cropfed.report.text import counted, percent

_FEW_GROUPS = 30
_NEAR_MAJORITY = 0.01


def warnings_for(result: Result) -> list[str]:
    photos, split, found = result.photos, result.split, []
    if result.synthetic:
        found.append("The leaves are synthetic: cropfed drew them. These scores say nothing about real crops.")
    if split.test_photos_with_copy_in_training:
        found.append(
            f"{split.test_photos_with_copy_in_training:,} of {split.test_photos:,} test photos have a copy in "
            "training, so these scores flatter the model. --split grouped gives the honest ones."
        )
    if split.moved_to_training:
        found.append(
            f"Of the ready-made test photos, {split.moved_to_training:,} have a copy in training and were trained on "
            "instead. `cropfed evaluate` on that folder would flatter the model."
        )
    for name, scores in (("federated", result.federated), ("centralised", result.centralised)):
        if scores and (majority := _stuck_at(scores)) is not None:
            found.append(
                f"The {name} model does no better than always naming the majority class ({percent(majority)}). "
                "Check the labels, or train for longer."
            )
    missed = defaultdict(list)
    for log in result.rounds:
        for dropped in log.dropped:
            missed[dropped.name, dropped.reason].append(str(log.round))
    found += [f"{name} was dropped from round {', '.join(rounds)}: {why}." for (name, why), rounds in missed.items()]
    if untested := [name for name, scores in result.scores.per_class.items() if not scores.photos]:
        found.append(f"No held-out photo tests these classes: {', '.join(untested)}.")
    if split.test_groups < _FEW_GROUPS:
        found.append(f"The test set has only {counted(split.test_groups, 'group')} of photos, so the scores are rough.")
    if photos.conflicts:
        found.append(
            f"Copies carry different labels in {counted(len(photos.conflicts), 'group')}. See `cropfed inspect`."
        )
    if photos.across_farms and result.recipe["partition"] == "folders":
        found.append(
            f"Copies lie on more than one farm in {counted(len(photos.across_farms), 'group')}. They stay where "
            "they are, and are kept out of the test set."
        )
    return found


def remarks_on(result: Result) -> list[str]:
    """Facts about how the saved model came to be."""
    found = []
    if privacy := result.privacy:
        found.append(
            f"Trained with DP-SGD: ε = {privacy.epsilon:.2f} at δ = {privacy.delta:g} for each group of copies."
            + (" The baselines have no privacy noise." if result.comparison else "")
            + " ε covers the model, not the scores and counts in this run's report."
        )
    logs, kept = (result.rounds, result.kept_round) if result.rounds else (result.centralised_epochs, result.kept_epoch)
    if any(log.val_loss is not None for log in logs):
        step = "round" if result.rounds else "epoch"
        found.append(f"The saved model is that of {step} {kept} of {len(logs)}, which had the least validation loss.")
    return found


def _stuck_at(scores: Scores) -> float | None:
    counts = [sum(row) for row in scores.confusion]
    majority = max(counts) / sum(counts)
    return majority if majority < 1 and scores.accuracy <= majority + _NEAR_MAJORITY * (1 - majority) else None
