"""A farm's answer to one instruction."""

import zlib

from cropfed.client.holding import Holding
from cropfed.common.arrays import Arrays
from cropfed.common.errors import CropfedError
from cropfed.common.messages import HELLO, SCORE, Instruction, Reply
from cropfed.common.probes import Probe
from cropfed.learning.method import Method, Turn
from cropfed.learning.methods import kept_method
from cropfed.learning.metrics import tally, validation_sums
from cropfed.learning.privacy.ledger import Ledger


def answer(holding: Holding, instruction: Instruction, state: Arrays) -> tuple[Reply, Arrays]:
    step, recipe = instruction.step, instruction.recipe
    with Probe() as probe:
        method = kept_method(recipe, len(instruction.classes))
        count, arrays = (_score if step == SCORE else _train)(holding, instruction, state, method)
    first = instruction.round == 1 and step == method.steps(1)[0]
    usage = probe.usage.charged(holding.train.rows.seconds() if first else 0.0)
    return Reply(farm=holding.name, count=count, usage=usage), arrays


def _train(holding: Holding, instruction: Instruction, state: Arrays, method: Method) -> tuple[int, Arrays]:
    recipe, examples = instruction.recipe, holding.train.examples(instruction.classes)
    ledger = Ledger(recipe, holding.ledger)
    count = ledger.noisy_units(examples.unit_count) if recipe.private else len(examples)
    if instruction.step == HELLO:
        method.warm_up()
        return count, {}
    seed = (recipe.seed, instruction.round, zlib.crc32(holding.name.encode()))
    return count, method.contribute(instruction.step, state, examples, Turn(ledger, seed, instruction.round))


def _score(holding: Holding, instruction: Instruction, state: Arrays, method: Method) -> tuple[int, Arrays]:
    if instruction.recipe.private:
        raise CropfedError("it sends no scores in a private run, as they would lie outside ε")
    test, val = (photos.examples(instruction.classes) for photos in (holding.test, holding.val))
    counts = tally(method.probabilities(state, test), test.labels)
    return len(test), counts | {"validation": validation_sums(method.probabilities(state, val), val.labels)}
