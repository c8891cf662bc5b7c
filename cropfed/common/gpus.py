"""NVIDIA GPUs as NVML sees them, without loading TensorFlow."""

import os
from functools import cache
from typing import Any

import pynvml


@cache
def visible_gpus() -> tuple[Any, ...]:
    """NVML handles of the GPUs that this process may use. NVML itself ignores CUDA_VISIBLE_DEVICES."""
    try:
        pynvml.nvmlInit()
        handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
        uuids = [pynvml.nvmlDeviceGetUUID(handle) for handle in handles]
    except pynvml.NVMLError:
        return ()
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return tuple(handles)
    wanted = [name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",") if name.strip()]
    return tuple(
        handle
        for index, (handle, uuid) in enumerate(zip(handles, uuids, strict=True))
        if any(name == str(index) or uuid.startswith(name) for name in wanted)
    )


def read_gpus() -> tuple[float, float] | None:
    """Mean use in percent and memory in MB over the visible GPUs, or None if there is nothing to read."""
    gpus = visible_gpus()
    if not gpus:
        return None
    try:
        percent = sum(pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu for gpu in gpus) / len(gpus)
        return percent, sum(pynvml.nvmlDeviceGetMemoryInfo(gpu).used for gpu in gpus) / 1e6
    except pynvml.NVMLError:
        return None


def smallest_gpu_bytes() -> float | None:
    """The free memory of the fullest visible GPU, or None if there is nothing to read."""
    try:
        free = [pynvml.nvmlDeviceGetMemoryInfo(gpu).free for gpu in visible_gpus()]
    except pynvml.NVMLError:
        return None
    return float(min(free)) if free else None
