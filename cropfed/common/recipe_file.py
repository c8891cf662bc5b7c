"""Recipes as YAML: the built-in ones, the user's own, and overrides on top."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from cropfed.common.errors import CropfedError
from cropfed.common.files import StrPath, absolute
from cropfed.common.limits import MAX_RECIPE_BYTES
from cropfed.common.recipe import Augmentation, Recipe, is_blank

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.yaml"))}
_OPTIONS = "options"
_KEYS = [*Recipe.model_fields, *(f"augment.{key}" for key in Augmentation.model_fields)]


def load_recipe(source: StrPath | Recipe = "default", /, **overrides: Any) -> Recipe:
    """A recipe by name or from a file. Overrides that are None are left out."""
    label, settings = "recipe" if isinstance(source, Recipe) else str(source), stated_settings(source)
    given = {key: value for key, value in overrides.items() if value is not None}
    if Path(str(given.get("weights", ""))).suffix:
        given["weights"] = str(absolute(given["weights"]))
    # Each of these follows from the other, so a new one replaces the recipe's.
    if given.keys() & {"epsilon", "noise_multiplier"}:
        if "epsilon" in given and is_blank(given["epsilon"]):
            raise CropfedError("options: epsilon has no value. To train without privacy, set noise_multiplier=0.")
        settings |= {"epsilon": None, "noise_multiplier": 0}
    try:
        return Recipe.model_validate(_merge(settings, given))
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            from_options = problem["loc"][0] in given if problem["loc"] else False
            lines.append(f"{_OPTIONS if from_options else label}: {_describe(problem)}")
        raise CropfedError("\n".join(lines)) from None


def stated_settings(source: StrPath | Recipe) -> dict[str, Any]:
    """What a recipe says, not yet checked."""
    return source.model_dump() if isinstance(source, Recipe) else _read(_locate(source))


def _merge(settings: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`augment` is merged key by key."""
    both = {key for key, value in changes.items() if isinstance(value, dict) and isinstance(settings.get(key), dict)}
    return settings | changes | {key: settings[key] | changes[key] for key in both}


def recipe_as_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def _locate(source: StrPath) -> Path:
    path = BUILT_IN.get(str(source)) or Path(source).expanduser()
    if not path.is_file():
        raise CropfedError(f"There is no recipe '{source}'. Give a YAML file or one of: {', '.join(BUILT_IN)}.")
    return path


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise CropfedError(f"{path}: a recipe may hold {MAX_RECIPE_BYTES // 1024} KiB at most.")
    try:
        settings = yaml.load(path.read_bytes(), _TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise CropfedError(f"{path} is not a valid recipe: {error}") from None
    if not isinstance(settings, dict):
        raise CropfedError(f"{path}: a recipe is one or more lines of `key: value`, such as `size: 160`.")
    weights = settings.get("weights")
    if isinstance(weights, str) and Path(weights).suffix:
        settings["weights"] = str(absolute(path.parent / Path(weights).expanduser()))
    if "base" not in settings:
        return settings
    base = str(settings.pop("base")).strip().lower()
    if base not in BUILT_IN:
        raise CropfedError(f"{path}: base is '{base}', but must be one of: {', '.join(BUILT_IN)}.")
    inherited = _read(BUILT_IN[base])
    if not is_blank(settings.get("epsilon", "")):
        inherited.pop("noise_multiplier", None)
    return _merge(inherited, settings)


def _describe(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if not key:
        return f"{problem['msg'].removeprefix('Value error, ')}."
    if problem["type"] == "extra_forbidden":
        close = difflib.get_close_matches(key.lower(), _KEYS, n=1)
        return f"unknown key '{key}'. " + (f"Did you mean '{close[0]}'?" if close else "See docs/recipes.md.")
    return f"bad value {problem['input']!r:.60} for '{key}'. {problem['msg']}."


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text for `Recipe` to type: YAML's own guesses read 010 as 8 and 1e-3 as a word."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.YAMLError("aliases (*name) are not allowed; write the value out")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.YAMLError(f"'{key.value}' is set a second time on line {key.start_mark.line + 1}")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
