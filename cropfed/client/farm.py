"""A farm's answer to one instruction, be the farm simulated or real."""

import zlib
from functools import partial
from typing import Any

import numpy as np

from cropfed.client.holding import Holding
from cropfed.client.masking import Masker
from cropfed.common.arrays import Arrays
from cropfed.common.errors import DeclinedError
from cropfed.common.messages import Instruction, Reply
from cropfed.common.probes import Probe
from cropfed.common.steps import HELLO, SCORE
from cropfed.learning.checks import reply_problem
from cropfed.learning.method import Method, Turn
from cropfed.learning.methods import kept_method
from cropfed.learning.metrics import group_sums, tally, validation_sums
from cropfed.learning.privacy.ledger import Ledger
from cropfed.learning.privacy.noise import gaussian


def answer(holding: Holding, ledger: Ledger, instruction: Instruction, state: Arrays) -> tuple[Reply, Arrays]:
    step, recipe = instruction.step, instruction.recipe
    fields: dict[str, Any] = {}
    with Probe() as probe:
        method = kept_method(recipe, len(instruction.classes))
        work = partial(_checked, holding, ledger, instruction, state, method)
        if step == HELLO:
            method.warm_up()
            fields["count"], arrays = None if recipe.secure else _count(holding, ledger, instruction), Arrays()
        elif recipe.secure:
            fields, arrays = Masker(holding.masks, holding.name, instruction).answer(work)
        else:
            fields["count"], arrays = work()
    first = instruction.releases and instruction.round == 1 and step == method.steps(1)[0]
    usage = probe.usage.charged(holding.train.rows.seconds() if first else 0.0)
    return Reply(farm=holding.name, usage=usage, **fields), arrays


def _checked(
    holding: Holding, ledger: Ledger, instruction: Instruction, state: Arrays, method: Method
) -> tuple[int, Arrays]:
    """Under masks, nobody else can check one farm's update."""
    step = instruction.step
    if step == SCORE:
        count, arrays = (_noisy_score if method.recipe.private else _score)(holding, ledger, instruction, state, method)
    elif step in method.all_steps():
        seed = (method.recipe.seed, instruction.round, zlib.crc32(holding.name.encode()))
        count, examples = _count(holding, ledger, instruction), holding.train.examples(instruction.classes)
        arrays = method.contribute(step, state, examples, Turn(ledger, seed, instruction.round))
    else:
        raise DeclinedError(f"this recipe has no step '{step}'")
    if problem := reply_problem(method, step, state, arrays, count):
        raise DeclinedError(f"its update is unsound: {problem}")
    return count, arrays


def _count(holding: Holding, ledger: Ledger, instruction: Instruction) -> int:
    units = holding.train.units
    return ledger.noisy_units(len(set(units))) if instruction.recipe.private else len(units)


def _score(holding: Holding, _: Ledger, instruction: Instruction, state: Arrays, method: Method) -> tuple[int, Arrays]:
    test, val = (photos.examples(instruction.classes) for photos in (holding.test, holding.val))
    return len(test), tally(method.probabilities(state, test), test.labels) | {
        "validation": validation_sums(method.probabilities(state, val), val.labels),
        "groups": group_sums(test.units),
    }


def _noisy_score(
    holding: Holding, ledger: Ledger, instruction: Instruction, state: Arrays, method: Method
) -> tuple[int, Arrays]:
    """Each held-out unit shares one vote between right and wrong."""
    test, noise = holding.test.examples(instruction.classes), ledger.spend_on_scores()
    right = method.probabilities(state, test).argmax(axis=1) == test.labels
    verdicts = test.shares @ np.stack([right, ~right], axis=1)
    return 0, {"verdicts": verdicts + noise * gaussian(2), "variance": np.array([noise**2])}
