"""From what a user gave to a recipe that can run, with a note on whatever was chosen or will be ignored."""

from typing import Any

from cropfed.common.errors import CropfedError
from cropfed.common.files import StrPath
from cropfed.common.progress import Progress
from cropfed.common.recipe import Augmentation, Recipe
from cropfed.common.recipe_file import load_recipe, stated_settings
from cropfed.models.architectures import ARCHITECTURES, Plain, architecture_of


def resolve(source: StrPath | Recipe, options: dict[str, Any], progress: Progress) -> Recipe:
    given = {key: value for key, value in options.items() if value is not None}
    recipe = load_recipe(source, **given | _implied_method(source, given, progress))
    try:
        architecture_of(recipe)
    except CropfedError as error:
        raise CropfedError(f"{'options' if given.keys() & {'model', 'size', 'method'} else source}: {error}") from None
    ignored = {
        "Method exact is solved in one step, so rounds, epochs and oversample have no effect on it.": (
            recipe.method == "exact" and (given.keys() & {"rounds", "epochs"} or recipe.oversample)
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
    if method == "exact" and wanted.needs_rounds:
        progress.note("Method exact has no privacy noise, strategy or fraction, so the method is head.")
        return {"method": "head"}
    return {}
