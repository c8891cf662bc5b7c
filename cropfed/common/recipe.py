"""The settings of a run: frozen, typed, and checked once."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from cropfed.common.limits import MAX_FARMS
from cropfed.common.record import Record


class Preparation(Record):
    """How a photo becomes pixels, in training and in prediction alike."""

    size: int = Field(128, ge=16, le=1024)
    colour: bool = True


class Recipe(Preparation):
    """The defaults here are the recipe `default`. docs/recipes.md describes each key."""

    method: Literal["exact", "head"] = "exact"
    model: str = "mobilenetv2"
    weights: str | None = None
    features: Literal["stages", "last"] = "stages"

    ridge: float = Field(0.01, gt=0, le=1e6)

    hidden: tuple[Annotated[int, Field(ge=1, le=8192)], ...] = Field((256, 128), max_length=8)
    dropout: float = Field(0.0, ge=0, lt=1)
    optimiser: Literal["adam", "sgd"] = "adam"
    learning_rate: float = Field(1e-3, gt=0)
    momentum: float = Field(0.0, ge=0, lt=1)
    batch_size: int = Field(32, ge=1, le=65536)
    rounds: int = Field(10, ge=1, le=10_000)
    epochs: int = Field(1, ge=1, le=10_000)
    strategy: Literal["fedavg"] = "fedavg"

    split: Literal["grouped", "random"] = "grouped"
    test_share: float = Field(0.2, gt=0, lt=1)
    farms: int = Field(4, ge=1, le=MAX_FARMS)
    partition: Literal["iid", "dirichlet", "folders"] = "iid"
    alpha: float = Field(0.5, ge=1e-3, le=1e6)
    seed: int = Field(0, ge=0, lt=2**31)

    quorum: int | None = Field(None, ge=1)
    round_timeout: float = Field(3600.0, gt=0)

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_type_it(cls, value: Any, info: ValidationInfo) -> Any:
        if not isinstance(value, str):
            return value
        if value.lower() in ("", "~", "null", "none"):
            return None
        return value if info.field_name == "weights" else value.strip().lower()

    @property
    def preparation(self) -> Preparation:
        return Preparation(**{key: getattr(self, key) for key in Preparation.model_fields})

    @property
    def total_rounds(self) -> int:
        return 1 if self.method == "exact" else self.rounds

    @property
    def total_epochs(self) -> int:
        """The passes over its photos that a farm makes in a whole run, and so a baseline too."""
        return 1 if self.method == "exact" else self.rounds * self.epochs
