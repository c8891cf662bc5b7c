"""What the server is asked to run."""

from pathlib import Path

from cropfed.common.recipe import Recipe
from cropfed.common.record import Record
from cropfed.learning.examples import StoredPhotos


class Job(Record):
    name: str
    recipe: Recipe
    classes: list[str]
    farms: list[str]
    most_photos: int
    """No farm can have more."""
    checkpoints: Path
    held_out: StoredPhotos | None = None
    """For a private simulation, whose farms send no scores, to score each round with."""
