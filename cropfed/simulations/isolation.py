"""The environment in which Flower and Ray run without reaching outside the machine or the run."""

import os
import site
import sys
import sysconfig
from pathlib import Path

from cropfed.common import blas, environment
from cropfed.common.address import Address
from cropfed.common.files import cache_root


def private_home(folder: Path) -> dict[str, str]:
    """Ray asks cloud metadata servers where it is unless it finds this file in its home. No setting stops it."""
    home = folder / "home"
    home.mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return {
        "HOME": str(home),
        "USERPROFILE": str(home),
        # These would otherwise move with the home.
        "CROPFED_CACHE": str(cache_root()),
        "KERAS_HOME": os.environ.get("KERAS_HOME") or str(Path.home() / ".keras"),
        "PYTHONUSERBASE": site.getuserbase(),
    }


def flower_environment(folder: Path, threads: int, *, tuned: bool = True) -> dict[str, str]:
    """For a Flower of its own whose files all lie in `folder`, with `threads` cores for each worker.

    Not `tuned`, it is as a hand-written app would find it, for the benchmarks.
    """
    scripts = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
    ]
    held_back = Path(environment.__file__).with_name("held_back")
    kept = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    tuning = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(held_back), os.environ.get("PYTHONPATH")])),
        **blas.ONE_THREAD,
        "OMP_NUM_THREADS": str(threads),
        "TF_NUM_INTRAOP_THREADS": str(threads),
    }
    return {
        **kept,
        **environment.OFFLINE,
        **private_home(folder),
        "PATH": os.pathsep.join([*scripts, str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "PYTHONUNBUFFERED": "1",
        "FLWR_HOME": str(folder / "flwr"),
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.1",
        "RAY_ADDRESS": "local",
        # Ray would keep each reply for a second after it is used, which adds up over many farms.
        "RAY_free_objects_period_milliseconds": "0",
        "RAY_TMPDIR": str(folder),
        **(tuning if tuned else {}),
    }


def cluster_environment(cluster: str | None) -> dict[str, str]:
    """What changes when Ray runs already. On other machines, it must know this one by its real address."""
    if cluster is None:
        return {}
    local = Address.parse(cluster).is_loopback
    return {"RAY_ADDRESS": cluster, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if local else "1"}
