"""From what a user gave to a recipe that can run, with a note on whatever was chosen or will be ignored."""

from typing import Any

from cropfed.common.errors import CropfedError
from cropfed.common.files import StrPath
from cropfed.common.progress import Progress
from cropfed.common.recipe import Augmentation, Recipe
from cropfed.common.recipe_file import load_recipe, stated_settings
from cropfed.learning.private_exact import rounds_for
from cropfed.models.architectures import ARCHITECTURES, Plain, architecture_of

# Beside `epsilon`, these ask for DP-SGD.
_DESCENT = {"rounds", "epochs", "hidden", "dropout", "optimiser", "learning_rate", "momentum", "batch_size", "clip"}


def resolve(source: StrPath | Recipe, options: dict[str, Any], progress: Progress) -> Recipe:
    given = {key: value for key, value in options.items() if value is not None}
    recipe = load_recipe(source, **given | _implied_method(source, given, progress))
    if recipe.method == "exact" and recipe.epsilon and "rounds" not in given | stated_settings(source):
        recipe = load_recipe(recipe, rounds=rounds_for(recipe.epsilon))
    try:
        architecture_of(recipe)
    except CropfedError as error:
        raise CropfedError(f"{'options' if given.keys() & {'model', 'size', 'method'} else source}: {error}") from None
    ignored = {
        "Method exact is solved in one step, so rounds, epochs and oversample have no effect on it.": (
            recipe.method == "exact"
            and not recipe.private
            and (given.keys() & {"rounds", "epochs"} or recipe.oversample)
        ),
        "alpha has an effect only with --partition dirichlet.": "alpha" in given and recipe.partition != "dirichlet",
        "augment has an effect only with --method full.": recipe.augment != Augmentation() and recipe.method != "full",
        "A private run does not oversample: each group of copies gets one share.": recipe.private and recipe.oversample,
    }
    for note in filter(ignored.get, ignored):
        progress.note(note)
    return recipe


def _implied_method(source: StrPath | Recipe, given: dict[str, Any], progress: Progress) -> dict[str, str]:
    """Unless an option names the method, it gives way to settings that it cannot serve."""
    if "method" in given:
        return {}
    stated, wanted = stated_settings(source), load_recipe(source, **given | {"method": "full"})
    method = str(stated.get("method", "exact")).strip().lower()
    if "method" in stated and not given.keys() & {
        "model",
        "pretrained",
        "epsilon",
        "noise_multiplier",
        "strategy",
        "fraction",
    }:
        return {}
    if method != "full" and (isinstance(ARCHITECTURES.get(wanted.model), Plain) or not wanted.pretrained):
        progress.note(f"{wanted.model} starts from random weights, so the method is full.")
        return {"method": "full"}
    tuned = sorted(_DESCENT & (given.keys() | stated.keys())) if wanted.private and "method" not in stated else []
    if method == "exact" and (wanted.needs_descent or tuned):
        lacking = "noise_multiplier, strategy or fraction" if wanted.needs_descent else f"use for {', '.join(tuned)}"
        progress.note(f"Method exact has no {lacking}, so the method is head.")
        return {"method": "head"}
    return {}
