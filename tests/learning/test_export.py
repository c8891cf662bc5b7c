import json
import re
import shutil
import sys
import zipfile

import pytest

import cropfed
from cropfed.learning import export
from tests.helpers import CHECKOUT, run, shell


@pytest.fixture(scope="module")
def corn(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corn")
    cropfed.train(data / "corn", folder)
    return folder


@pytest.mark.parametrize(("precision", "most_bytes"), [("float32", 5e6), ("float16", 2.5e6), ("int8", 2e6)])
def test_the_default_model_on_real_photos(corn, data, tmp_path, precision, most_bytes):
    done = cropfed.export(corn, tmp_path / "corn.tflite", precision=precision, photos=data / "corn")
    assert done.bytes <= most_bytes and done.export_accuracy >= done.accuracy - 0.01 and done.compared == 3852
    assert done.agreement >= (0.999 if precision == "float32" else 0.97)


@pytest.mark.parametrize("kind", ["tflite", "keras"])
def test_the_docs_lines_use_an_export_without_cropfed(trained, leaves, tmp_path, kind):
    done = shell("export", trained[0], "--format", kind, "--out", tmp_path / f"model.{kind}")
    assert "on 100.0% of 32 drawn pictures" in done.stdout, done.stderr
    [prediction] = cropfed.predict(trained[0], shutil.copy(next(leaves.glob("*rust/*")), tmp_path / "leaf.jpg"))
    blocks = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/models.md").read_text("utf-8"), re.DOTALL)
    [code] = [block for block in blocks if f"model.{kind}" in block]
    without = f"import sys; sys.modules['cropfed'] = None\n{code}"
    assert len(code.splitlines()) <= 10 and prediction.label in run(sys.executable, "-c", without, cwd=tmp_path)
    assert json.loads(zipfile.ZipFile(tmp_path / f"model.{kind}").read("cropfed.json"))["size"] == 128


@pytest.mark.parametrize(
    "settings",
    [
        {"epsilon": 30},
        {"quadratic": 16},
        {"recipe": "rice-paper", "rounds": 1, "epsilon": 8},
        {"model": "potatocnn", "size": 32, "rounds": 1},
    ],
)
def test_other_methods_export_with_their_checks(leaves, tmp_path, settings):
    cropfed.train(leaves, tmp_path / "run", **settings)
    done = cropfed.export(tmp_path / "run", tmp_path / "model.tflite", photos=leaves)
    assert done.agreement > 0.99 and done.largest_difference < 1e-3


def test_an_export_that_differs_is_not_kept(trained, tmp_path, monkeypatch):
    honest = export._keras_file
    monkeypatch.setattr(export, "_keras_file", lambda path: lambda pixels: honest(path)(pixels[..., ::-1]))
    with pytest.raises(cropfed.CropfedError, match="not kept"):
        cropfed.export(trained[0], tmp_path / "model.keras")
    with pytest.raises(cropfed.CropfedError, match="ends in the same"):
        cropfed.export(trained[0], tmp_path / "model.keras", format="tflite")
    assert not list(tmp_path.iterdir())
