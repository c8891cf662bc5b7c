import numpy as np
import pytest

import cropfed


@pytest.mark.parametrize(
    ("name", "groups", "least"), [("rice", None, 0.92), ("potato", "potato-leaves.csv", 0.985), ("corn", None, 0.98)]
)
def test_the_default_recipe_over_five_grouped_folds(data, tmp_path, name, groups, least):
    results = [
        cropfed.train(data / name, tmp_path / str(seed), folds=5, seed=seed, groups=groups and data / groups)
        for seed in range(3)
    ]
    assert np.mean([result.centralised.accuracy for result in results]) >= least
    for result in results:
        assert result.split.test_photos == result.photos.used
        assert result.split.test_photos_with_copy_in_training == 0
