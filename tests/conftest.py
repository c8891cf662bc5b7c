import os
from pathlib import Path

import pytest
from hypothesis import settings

import cropfed
from cropfed.common.files import cache_folder
from cropfed.photos.synthetic import draw_leaves

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """An empty feature cache. Weights are shared with the real one, so they are downloaded only once."""
    folder = tmp_path_factory.mktemp("cache")
    (folder / "models").symlink_to(cache_folder("models"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CROPFED_CACHE", str(folder))
        yield folder


@pytest.fixture(scope="session")
def leaves(tmp_path_factory):
    return draw_leaves(tmp_path_factory.mktemp("photos") / "leaves", per_class=30)


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("CROPFED_DATA"):
        pytest.skip("needs the real photos: set CROPFED_DATA (docs/data-sets.md)")
    return Path(os.environ["CROPFED_DATA"])


@pytest.fixture(scope="session")
def trained(leaves, tmp_path_factory):
    """A finished run of the default recipe, and its result."""
    out = tmp_path_factory.mktemp("runs") / "trained"
    return out, cropfed.train(leaves, out)
