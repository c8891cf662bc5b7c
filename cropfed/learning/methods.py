"""The methods by name."""

from functools import lru_cache

from cropfed.common.recipe import Recipe
from cropfed.learning.dense_head import DenseHead
from cropfed.learning.exact import Exact
from cropfed.learning.full import Full
from cropfed.learning.method import Method
from cropfed.learning.private_exact import PrivateExact
from cropfed.learning.quadratic import QuadraticExact
from cropfed.models.architectures import feature_width

_METHODS: dict[str, type[Method]] = {"exact": Exact, "head": DenseHead, "full": Full}


def method_for(recipe: Recipe, classes: int) -> Method:
    plain = QuadraticExact if recipe.is_quadratic else _METHODS[recipe.method]
    kind = PrivateExact if recipe.method == "exact" and recipe.private else plain
    return kind(recipe, classes, feature_width(recipe))


@lru_cache(maxsize=1)
def kept_method(recipe: Recipe, classes: int) -> Method:
    """For a worker, which serves one message at a time and should build its network only once."""
    return method_for(recipe, classes)
