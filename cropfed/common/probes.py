"""What a piece of work costs this process, sampled while it runs."""

import threading
import time
from collections.abc import Sequence
from statistics import fmean
from typing import Self

import psutil
from pydantic import NonNegativeFloat, NonNegativeInt

from cropfed.common.gpus import read_gpus
from cropfed.common.record import Record

_SAMPLE_SECONDS = 0.05


class Usage(Record):
    """`seconds` and `cpu_seconds` include `feature_seconds`; the percentages cover the sampled work."""

    seconds: NonNegativeFloat
    cpu_seconds: NonNegativeFloat
    cpu_percent: NonNegativeFloat
    ram_mb: NonNegativeFloat
    gpu_percent: NonNegativeFloat | None = None
    gpu_mb: NonNegativeFloat | None = None
    feature_seconds: NonNegativeFloat = 0.0
    bytes_up: NonNegativeInt = 0
    bytes_down: NonNegativeInt = 0

    def charged(self, feature_seconds: float) -> Self:
        """With the time that its features took when first computed, which a cache would hide."""
        keys = ("seconds", "cpu_seconds", "feature_seconds")
        return self.model_copy(update={key: getattr(self, key) + feature_seconds for key in keys})


def total_usage(parts: Sequence[Usage]) -> Usage:
    """Times and bytes add up, memory is the peak, and percentages are means over the sampled time."""

    def mean(key: str) -> float | None:
        known = [part for part in parts if getattr(part, key) is not None]
        spans = [max(part.seconds - part.feature_seconds, 1e-9) for part in known]
        return fmean([getattr(part, key) for part in known], spans) if known else None

    summed = ("seconds", "cpu_seconds", "feature_seconds", "bytes_up", "bytes_down")
    return Usage(
        **{key: sum(getattr(part, key) for part in parts) for key in summed},
        cpu_percent=mean("cpu_percent") or 0.0,
        ram_mb=max(part.ram_mb for part in parts),
        gpu_percent=mean("gpu_percent"),
        gpu_mb=max((part.gpu_mb for part in parts if part.gpu_mb is not None), default=None),
    )


class Probe:
    """`with Probe() as probe: ...`, then read `probe.usage`. One busy core is 100%."""

    usage: Usage

    def __enter__(self) -> Self:
        self._process = psutil.Process()
        self._peak_bytes = 0
        self._gpu: list[tuple[float, float]] = []
        self._stop = threading.Event()
        self._sample()
        self._wall, self._cpu = time.perf_counter(), time.process_time()
        self._sampler = threading.Thread(target=self._sample_until_stopped, daemon=True)
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        seconds, cpu_seconds = time.perf_counter() - self._wall, time.process_time() - self._cpu
        self._stop.set()
        self._sampler.join()
        self._sample()
        self.usage = Usage(
            seconds=seconds,
            cpu_seconds=cpu_seconds,
            cpu_percent=100 * cpu_seconds / seconds,
            ram_mb=self._peak_bytes / 1e6,
            gpu_percent=fmean(percent for percent, _ in self._gpu) if self._gpu else None,
            gpu_mb=max((memory for _, memory in self._gpu), default=None),
        )

    def _sample_until_stopped(self) -> None:
        while not self._stop.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        self._peak_bytes = max(self._peak_bytes, self._process.memory_info().rss)
        if reading := read_gpus():
            self._gpu.append(reading)
