"""A farm's answer to one instruction."""

import zlib

from cropfed.client.holding import Holding
from cropfed.common.arrays import Arrays
from cropfed.common.messages import HELLO, SCORE, Instruction, Reply
from cropfed.common.probes import Probe
from cropfed.learning.methods import kept_method
from cropfed.learning.metrics import tally


def answer(holding: Holding, instruction: Instruction, state: Arrays) -> tuple[Reply, Arrays]:
    step, recipe = instruction.step, instruction.recipe
    with Probe() as probe:
        method = kept_method(recipe, len(instruction.classes))
        examples = holding.examples(holding.test if step == SCORE else holding.train, instruction.classes)
        arrays: Arrays = {}
        if step == HELLO:
            method.warm_up()
        elif step == SCORE:
            arrays = tally(method.probabilities(state, examples), examples.labels)
        else:
            seed = (recipe.seed, instruction.round, zlib.crc32(holding.name.encode()))
            arrays = method.contribute(step, state, examples, seed)
    first = instruction.round == 1 and step == method.steps(1)[0]
    usage = probe.usage.charged(holding.feature_seconds() if first else 0.0)
    return Reply(farm=holding.name, count=len(examples), usage=usage), arrays
