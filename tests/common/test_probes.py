import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pynvml
import pytest

from cropfed.common import gpus, probes
from cropfed.common.probes import Probe, Usage, total_usage
from cropfed.common.recipe import Recipe
from cropfed.simulations.workers import plan_workers


@pytest.fixture
def two_gpus(monkeypatch):
    """Stands in for the driver: GPU 0 is 30% busy and GPU 1 is 90% busy."""
    driver = {
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda handle: f"GPU-{handle}abc",
        "nvmlDeviceGetUtilizationRates": lambda handle: SimpleNamespace(gpu=(30, 90)[handle]),
        "nvmlDeviceGetMemoryInfo": lambda handle: SimpleNamespace(used=500e6),
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, name, function)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus.visible_gpus.cache_clear()
    yield
    gpus.visible_gpus.cache_clear()


def test_a_peak_that_is_gone_by_the_end_is_seen(monkeypatch):
    sampled = threading.Semaphore(0)
    monkeypatch.setattr(probes, "read_gpus", sampled.release)
    with Probe() as idle:
        pass
    with Probe() as busy:
        block = np.ones(300_000_000, np.uint8)
        while sampled.acquire(blocking=False):
            pass
        assert sampled.acquire(timeout=30) and sampled.acquire(timeout=30)
        del block
    assert busy.usage.ram_mb > idle.usage.ram_mb + 250
    assert busy.usage.cpu_seconds > 0


@pytest.mark.parametrize(
    ("visible", "expected"), [(None, (60, 1000)), ("1", (90, 500)), ("GPU-0a", (30, 500)), ("", (None, None))]
)
def test_gpu_figures_cover_the_visible_gpus_and_are_null_without(two_gpus, monkeypatch, visible, expected):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with Probe() as probe:
        pass
    assert (probe.usage.gpu_percent, probe.usage.gpu_mb) == expected


@pytest.mark.parametrize(("workers", "share"), [(1, 1.0), (2, 1.0), (4, 0.5), (5, 0.333)])
def test_workers_share_the_gpus(two_gpus, workers, share):
    assert f"client-resources-num-gpus={share} init-args-num-cpus={workers} init-args-num-gpus=2" in plan_workers(
        Recipe(farms=8), workers
    ).federation_config(8)


def test_gpu_memory_growth_is_on_before_tensorflow_loads():
    code = "import cropfed, os, sys; print(os.environ['TF_FORCE_GPU_ALLOW_GROWTH'], 'tensorflow' in sys.modules)"
    bare = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    assert subprocess.check_output([sys.executable, "-c", code], env=bare, text=True).split() == ["true", "False"]


def test_totals_worked_out_by_hand():
    first = Usage(seconds=1, cpu_seconds=1, cpu_percent=100, ram_mb=50, bytes_up=3).charged(10)
    second = Usage(seconds=3, cpu_seconds=0.6, cpu_percent=20, ram_mb=70, bytes_up=4)
    assert total_usage([first, second]) == Usage(
        seconds=14, cpu_seconds=11.6, cpu_percent=40, ram_mb=70, feature_seconds=10, bytes_up=7
    )
