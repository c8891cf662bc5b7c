"""Stands between the server and a real farm's photos. Nothing is done that the owner has not allowed."""

import importlib.util
import logging

import numpy as np
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode

from cropfed.client.edge import trunks
from cropfed.client.edge.budget import LifetimeLedger
from cropfed.client.edge.home import FarmHome
from cropfed.client.edge.intake import remember_use, visit_for
from cropfed.client.edge.keepsake import keep_model
from cropfed.client.edge.policy import Policy, read_policy
from cropfed.client.farm import answer
from cropfed.common.arrays import Arrays
from cropfed.common.errors import CropfedError, DeclinedError
from cropfed.common.messages import DECLINED, Instruction, Reply, decode, encode
from cropfed.common.recipe import Recipe
from cropfed.common.steps import FINISH, HELLO, OFFER, SCORE
from cropfed.learning.checks import LARGEST
from cropfed.models.architectures import starts_pretrained
from cropfed.models.footprint import require_memory, require_memory_for_moments
from cropfed.models.head import is_misshapen
from cropfed.models.shipping import trunk_name

_log = logging.getLogger("cropfed")


def receive(home: FarmHome, message: Message) -> Message:
    try:
        return Message(encode(*_answer(home, *decode(Instruction, message.content))), reply_to=message)
    except Exception as error:
        return refusal(error, message)


def refusal(error: Exception, message: Message) -> Message:
    """Any other error's words could hold a file's name, so they stay in the farm's own log."""
    if isinstance(error, DeclinedError):
        _log.warning("Declined: %s.%s", error, f" {error.__cause__}" if error.__cause__ else "")
        return Message(Error(DECLINED, str(error)), reply_to=message)
    _log.error("Failed: %s", error, exc_info=None if isinstance(error, CropfedError) else error)
    cause = "it ran out of memory" if isinstance(error, MemoryError) else "the farm's own log has the cause"
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, cause), reply_to=message)


def _answer(home: FarmHome, instruction: Instruction, state: Arrays) -> tuple[Reply, Arrays]:
    recipe, step, plain = instruction.recipe, instruction.step, Reply(farm=home.settings().name)
    policy = _policy(home)
    if recipe.weights is not None or not instruction.run:
        raise DeclinedError("a run must have a name, and may not choose a file on the farm")
    if instruction.masking and not recipe.secure:
        raise DeclinedError("it was asked for masks in a run without them")
    if not all(np.all(np.abs(array) <= np.float64(LARGEST)) for array in state.values()) or is_misshapen(state):
        raise DeclinedError("the model that it was sent is misshapen, or holds values that are huge or not finite")
    if step != FINISH:
        policy.require_consent(recipe)
    if step == HELLO or (step == FINISH and recipe.method == "full"):
        _require_means(recipe)

    if starts_pretrained(recipe):
        name = trunk_name(recipe, instruction.trunk or "")
        if step == OFFER:
            trunks.set_aside(home, name, state["trunk"].tobytes())
            _log.warning("The server offers the trunk %s. To take it, run: cropfed farm approve %s", name, home.path)
            return plain, {}
        if (trunk := trunks.approved(home, name)) is None:
            return plain.model_copy(update={"lacks_trunk": True}), {}
        instruction = instruction.model_copy(update={"recipe": recipe.model_copy(update={"weights": str(trunk)})})

    if step == FINISH:
        keep_model(home, instruction, state, policy)
        return plain, {}
    return _take_part(home, instruction, state, policy)


def _take_part(home: FarmHome, instruction: Instruction, state: Arrays, policy: Policy) -> tuple[Reply, Arrays]:
    recipe, visit = instruction.recipe, visit_for(home, instruction, policy)
    ledger, units = LifetimeLedger(recipe, home.ledger, instruction.run, policy), set(visit.shared.train.units)
    if not units and not recipe.private:  # In a private run, that refusal would be outside ε.
        raise DeclinedError("it has too few photos of the run's classes. `cropfed farm status` on the farm says more")
    if instruction.step == HELLO:
        ledger.releases()  # Refuses a ledger that is missing or damaged.
        if recipe.private:
            ledger.require_room(len(units))
    elif instruction.releases and not recipe.private:
        ledger.record_unbounded()
        remember_use(home, visit)

    reply, arrays = answer(visit.shared, ledger, instruction, state)
    return reply.model_copy(
        update={
            "count": None if instruction.step == HELLO else reply.count,
            "usage": reply.usage if not recipe.private or "usage" in policy.public else None,
            "epsilon": ledger.epsilon() if recipe.private and instruction.step == SCORE and arrays else None,
        }
    ), arrays


def _policy(home: FarmHome) -> Policy:
    try:
        return read_policy(home.policy)
    except CropfedError as error:
        raise DeclinedError("its policy.yaml cannot be read. `cropfed farm check` on the farm says why") from error


def _require_means(recipe: Recipe) -> None:
    if recipe.method != "exact" and importlib.util.find_spec("tensorflow") is None:
        raise DeclinedError(
            f'method {recipe.method} needs TensorFlow, and it has the light install. Run pip install ".[full]" on the '
            "farm, or use method exact"
        )
    try:
        require_memory(recipe, workers=0)
        if recipe.method == "exact" and not recipe.private:
            require_memory_for_moments(recipe)
    except CropfedError as error:
        raise DeclinedError(str(error)) from None
