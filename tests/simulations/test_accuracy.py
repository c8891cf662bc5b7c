import numpy as np
import pytest

import cropfed


@pytest.mark.parametrize(
    ("recipe", "name", "groups", "least"),
    [
        ("default", "rice", None, 0.92),
        ("default", "potato", "potato-leaves.csv", 0.985),
        ("default", "corn", None, 0.98),
        ("accurate", "potato", "potato-leaves.csv", 0.995),
    ],
)
def test_five_grouped_folds(data, tmp_path, recipe, name, groups, least):
    results = [
        cropfed.train(
            data / name, tmp_path / str(seed), recipe=recipe, folds=5, seed=seed, groups=groups and data / groups
        )
        for seed in range(3)
    ]
    assert np.mean([result.centralised.accuracy for result in results]) >= least
    for result in results:
        assert result.split.test_photos == result.photos.used
        assert result.split.test_photos_with_copy_in_training == 0
