import pytest

from cropfed import CropfedError
from cropfed.common.progress import SILENT
from cropfed.learning.settings import resolve
from tests.helpers import shell


@pytest.mark.parametrize(
    ("recipe", "options", "method"),
    [
        ("default", {}, "exact"),
        ("default", {"epsilon": 1}, "exact"),
        ("default", {"epsilon": 1, "rounds": 5}, "head"),
        ("default", {"noise_multiplier": 1}, "head"),
        ("rice-paper", {"epsilon": 1}, "head"),
        ("default", {"strategy": "median"}, "head"),
        ("rice-paper", {"model": "ricecnn"}, "full"),
        ("rice-paper", {"model": "vgg16"}, "head"),
        ("cropsdisnet-baselines", {"model": "inceptionv3"}, "full"),
    ],
)
def test_the_method_gives_way_to_settings_that_need_another(recipe, options, method):
    assert resolve(recipe, options, SILENT).method == method


@pytest.mark.parametrize("options", [{"noise_multiplier": 1}, {"strategy": "median"}, {"model": "potatocnn"}])
def test_a_method_that_was_asked_for_is_never_swapped_and_never_drops_privacy(options):
    with pytest.raises(CropfedError, match="method"):
        resolve("default", {"method": "exact"} | options, SILENT)


def test_epsilon_replaces_the_recipes_noise_and_zero_noise_turns_privacy_off():
    assert resolve("cropsdisnet", {"epsilon": 2}, SILENT).noise_multiplier == 0
    assert not resolve("cropsdisnet", {"noise_multiplier": 0}, SILENT).private
    with pytest.raises(CropfedError, match="not both"):
        resolve("default", {"epsilon": 2, "noise_multiplier": 1}, SILENT)


def test_set_reaches_any_key(leaves, tmp_path):
    pairs = ["--set", "augment.rotation=5", "--set", "hidden=[8, 4]", "--set", "augment.flip=yes"]
    done = shell("train", leaves, "--out", tmp_path, *pairs)
    assert "augment has an effect only with --method full" in done.stderr
    recipe = resolve(tmp_path / "recipe.yaml", {}, SILENT)
    assert (recipe.augment.rotation, recipe.augment.flip, recipe.hidden) == (5, True, (8, 4))
    assert "Did you mean 'augment.shear'" in shell("train", leaves, "--out", "x", "--set", "augment.sheer=1").stderr
