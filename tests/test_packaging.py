"""cropfed installed as users install it, and run far from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.helpers import CHECKOUT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(CHECKOUT / "cropfed", folder / "cropfed")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *command)
    return folder


def test_the_full_product_from_a_git_url(repository, leaves, tmp_path):
    """The dependencies are borrowed from this environment, as installing TensorFlow again proves nothing."""
    home = tmp_path / "venv"
    venv.create(home, with_pip=True)
    run(home / "bin/pip", "install", "--no-deps", f"git+{repository.as_uri()}")
    [packages] = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for name in ("flwr", "flwr-simulation", "flower-superlink", "flower-superexec"):
        script = Path(sysconfig.get_path("scripts"), name).read_text().partition("\n")[2]
        (home / "bin" / name).write_text(f"#!{home}/bin/python\n{script}")
        (home / "bin" / name).chmod(0o755)
    assert str(packages) in run(home / "bin/python", "-c", "import cropfed; print(cropfed.__file__)", cwd=tmp_path)
    run(
        home / "bin/cropfed",
        "simulate",
        leaves,
        "--out",
        "run",
        "--recipe",
        "rice-paper",
        "--rounds",
        "2",
        cwd=tmp_path,
    )
    assert "Federating 4 farms" in (tmp_path / "run/report.html").read_text("utf-8")


def test_the_light_install_from_a_wheel(repository, trained, leaves, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, repository)
    home = tmp_path / "venv"
    venv.create(home, with_pip=True)
    run(home / "bin/pip", "install", "--no-compile", "-c", CHECKOUT / "constraints.txt", *tmp_path.glob("*.whl"))
    assert not [name for name in ("tensorflow", "ray", "keras") if list(home.glob(f"lib/*/site-packages/{name}"))]
    assert (
        json.loads(run(home / "bin/cropfed", "evaluate", trained[0], leaves, "--json", cwd=tmp_path))["accuracy"] > 0.9
    )
    for verb in ("simulate", "train"):
        refused = subprocess.run(
            [home / "bin/cropfed", verb, leaves, "--out", "run"], capture_output=True, cwd=tmp_path
        )
        assert refused.returncode == 1 and b".[full]" in refused.stderr
        assert not (tmp_path / "run").exists()
