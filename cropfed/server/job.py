"""What the server is asked to run."""

from pathlib import Path

from cropfed.common.recipe import Recipe
from cropfed.common.record import Record


class Job(Record):
    name: str
    recipe: Recipe
    classes: list[str]
    farms: list[str]
    most_photos: int
    """No farm can have more."""
    checkpoints: Path

    @property
    def quorum(self) -> int:
        return self.recipe.quorum or len(self.farms) // 2 + 1
