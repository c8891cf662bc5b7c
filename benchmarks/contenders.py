"""Runs cropfed or the hand-written app as a whole command, and measures its whole process tree."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from cropfed.common.environment import usable_cores
from cropfed.common.files import cache_folder
from cropfed.simulations.isolation import flower_environment

HERE = Path(__file__).resolve().parent
_MEMORY_EVERY = 1.0  # Reading PSS walks each process's pages, which would itself slow the run if done often.


@dataclass(frozen=True)
class Measure:
    seconds: float
    peak_gb: float
    accuracy: float
    round_seconds: list[float]


def run_cropfed(photos: Path, *options: str) -> Measure:
    """With the weights at hand and an empty feature cache."""
    with tempfile.TemporaryDirectory() as folder:
        cache, out = Path(folder, "cache"), Path(folder, "run")
        cache.mkdir()
        (cache / "models").symlink_to(cache_folder("models"))
        command = [sys.executable, "-m", "cropfed", "simulate", str(photos), "--out", str(out), *options]
        process = subprocess.Popen(command, env=os.environ | {"CROPFED_CACHE": str(cache)}, stdout=subprocess.DEVNULL)
        seconds, peak = _watch(process, lambda: False)
        result = json.loads((out / "result.json").read_text())
    return Measure(seconds, peak, result["federated"]["accuracy"], [each["seconds"] for each in result["rounds"]])


def run_plain(photos: Path, **config: object) -> Measure:
    """Through `flwr run` on a SuperLink of its own, a worker for each core, timed until its last round ends."""
    folder = Path(tempfile.mkdtemp(prefix="plain-"))
    result, log = folder / "result.json", folder / "flower.log"
    config |= {"photos": str(photos), "weights": str(_keras_weights()), "result": str(result)}
    environment = flower_environment(folder, 1)
    for tuning in ("PYTHONPATH", "OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"):
        del environment[tuning]
    command = [sys.executable, "-m", "cropfed.simulations.host", str(folder), str(HERE / "plain_flower")]
    command += ["-c", " ".join(f"{key.replace('_', '-')}={json.dumps(value)}" for key, value in config.items())]
    cpus = min(4, usable_cores())
    command += ["--federation-config", f"num-supernodes=4 client-resources-num-cpus={usable_cores() // cpus}"]
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output)
    try:
        seconds, peak = _watch(process, lambda: result.exists() and result.stat().st_size > 0)
        if not result.exists():
            sys.exit(log.read_text())
        return Measure(seconds, peak, **json.loads(result.read_text()))
    finally:
        process.communicate()
        shutil.rmtree(folder, ignore_errors=True)


def _keras_weights() -> Path:
    path = cache_folder("models") / "benchmark-mobilenetv2.weights.h5"
    if not path.exists():
        subprocess.run([sys.executable, str(HERE / "keras_weights.py"), str(path)], check=True)
    return path


def _watch(process: subprocess.Popen[bytes], done: Callable[[], bool]) -> tuple[float, float]:
    """Seconds until the process ends or is `done`, and the peak of its tree's summed PSS in GB."""
    started, sampled, peak = time.perf_counter(), 0.0, 0
    root = psutil.Process(process.pid)
    while process.poll() is None and not done():
        if time.perf_counter() - sampled > _MEMORY_EVERY:
            sampled, total = time.perf_counter(), 0
            for member in (root, *root.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    total += member.memory_full_info().pss
            peak = max(peak, total)
        time.sleep(0.02)
    return time.perf_counter() - started, peak / 1e9
