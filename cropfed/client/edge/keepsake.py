"""What a farm keeps of a run: the finished model, and its score on the farm's own held-out photos."""

import logging
from datetime import UTC, datetime

from cropfed.client.edge.home import FarmHome
from cropfed.client.edge.intake import visit_for
from cropfed.client.edge.policy import Policy
from cropfed.common.arrays import Arrays
from cropfed.common.errors import DeclinedError
from cropfed.common.files import write_atomically
from cropfed.common.messages import Instruction
from cropfed.common.record import Record
from cropfed.common.result import Scores
from cropfed.learning.methods import kept_method
from cropfed.learning.metrics import group_sums, pooled_scores, tally
from cropfed.models.head import head_of
from cropfed.models.saved import save_model
from cropfed.photos.synthetic import are_synthetic
from cropfed.report.text import percent


class OwnScores(Record):
    """They never leave the farm."""

    format: int = 1
    run: str
    received: datetime
    test_photos: int
    shared: Scores | None


def keep_model(home: FarmHome, instruction: Instruction, state: Arrays, policy: Policy) -> None:
    """The trunk is the farm's approved one, or under `full` made here from the weights. The server sends no file."""
    recipe, classes = instruction.recipe, instruction.classes
    method = kept_method(recipe, len(classes))
    try:
        test = visit_for(home, instruction, policy, keep=False).whole.test.examples(classes)
        counts = tally(method.probabilities(state, test), test.labels) | {"groups": group_sums(test.units)}
    except DeclinedError:  # A farm with no photos can use the model all the same.
        counts = {}
    save_model(home.model, recipe, classes, method.trunk_file(state), head_of(state), synthetic=are_synthetic(classes))
    shared, photos = pooled_scores(counts, classes), int(counts["confusion"].sum()) if counts else 0
    own = OwnScores(run=instruction.run, received=datetime.now(UTC), test_photos=photos, shared=shared)
    write_atomically(home.scores, own.model_dump_json(indent=1))
    logging.getLogger("cropfed").info(
        "The finished model is in %s. It gets %s of this farm's %s held-out photos right.",
        *(home.model, percent(shared.accuracy if shared else None), photos),
    )
