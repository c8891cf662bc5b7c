"""What a farm keeps of a run: the finished model, adapted if that helps, and its scores on the farm's own photos."""

import logging
from collections import deque
from datetime import UTC, datetime

from cropfed.client.edge.home import FarmHome, OwnScores
from cropfed.client.edge.intake import visit_for
from cropfed.client.edge.policy import Policy
from cropfed.common.arrays import Arrays
from cropfed.common.errors import CropfedError, DeclinedError
from cropfed.common.files import write_atomically
from cropfed.common.messages import Instruction
from cropfed.learning.examples import Examples
from cropfed.learning.method import Method
from cropfed.learning.methods import kept_method, method_for
from cropfed.learning.own_model import adapt, own_accuracy
from cropfed.learning.privacy.ledger import Ledger
from cropfed.models.saved import save_model
from cropfed.photos.synthetic import are_synthetic


def keep_model(home: FarmHome, instruction: Instruction, state: Arrays, policy: Policy) -> None:
    """The trunk is the farm's approved one, or under `full` made here from the weights. The server sends no file."""
    recipe, classes = instruction.recipe, instruction.classes
    method, adapted, accuracy = kept_method(recipe, len(classes)), None, None
    try:
        photos = visit_for(home, instruction, policy, keep=False).whole
    except DeclinedError:  # A farm with no photos can use the model all the same.
        pass
    else:
        train, test = photos.train.examples(classes), photos.test.examples(classes)
        adapted = adapt(method, state, train, photos.name)
        accuracy = own_accuracy(method, test, state, adapted, _alone(method, train))
    trunk = method.trunk_file(state)
    for folder, kept in ((home.shared_model, state), (home.model, adapted or state)):
        save_model(folder, recipe, classes, trunk, kept, synthetic=are_synthetic(classes))
    own = OwnScores(run=instruction.run, received=datetime.now(UTC), accuracy=accuracy)
    write_atomically(home.scores, own.model_dump_json(indent=1))
    logging.getLogger("cropfed").info("The finished model is in %s. %s", home.model, own.in_words())


def _alone(method: Method, train: Examples) -> tuple[Method, Arrays] | None:
    """Without noise, as it never leaves. Not under `full`, where it would hold the farm up as long as the run did."""
    recipe = method.recipe.model_copy(update={"epsilon": None, "noise_multiplier": 0.0})
    if recipe.method == "full" or not len(train):
        return None
    try:
        alone = method_for(recipe, method.classes) if method.recipe.private else method
        return alone, deque(alone.fit(train, Ledger(recipe)), 1)[0]
    except (CropfedError, MemoryError):  # A farm can use a model that it lacks TensorFlow or the memory to train.
        return None
