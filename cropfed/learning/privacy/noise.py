"""Randomness that privacy rests on. It comes from the operating system's entropy, and no seed reaches it."""

import os
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from cropfed.common.arrays import Array, Arrays

_PAIRS_AT_ONCE = 2**15  # Small enough to stay in the processor's cache.
_ZEROS = memoryview(bytes(12 * _PAIRS_AT_ONCE))


def uniform(count: int) -> Array:
    """In [0, 1)."""
    return np.asarray((np.frombuffer(os.urandom(8 * count), np.uint64) >> 11) * 2.0**-53)


def gaussian(count: int) -> Array:
    """Standard normal float32, by Box and Muller's transform.

    Asking the kernel for millions of numbers would cost more than the step itself, so a fresh key from it
    drives AES in counter mode. The radius gets 63 bits: with float32's 24, the tails would stop at 5.8.
    """
    stream = Cipher(algorithms.AES(os.urandom(32)), modes.CTR(bytes(16))).encryptor()
    noise, bits = np.empty((2, (count + 1) // 2), np.float32), bytearray(len(_ZEROS) + 16)
    for start in range(0, noise.shape[1], _PAIRS_AT_ONCE):
        pairs = min(_PAIRS_AT_ONCE, noise.shape[1] - start)
        stream.update_into(_ZEROS[: 12 * pairs], bits)
        radius = np.frombuffer(bits, np.int64, pairs).astype(np.float32)
        np.abs(radius, out=radius)
        radius += 0.5
        radius *= 2.0**-63
        np.log(radius, out=radius)
        radius *= -2
        np.sqrt(radius, out=radius)
        angle = np.frombuffer(bits, np.int32, pairs, 8 * pairs).astype(np.float32)
        angle *= np.pi * 2.0**-31
        for wave, row in zip((np.cos, np.sin), noise[:, start : start + pairs], strict=True):
            wave(angle, out=row)
            row *= radius
    return noise.ravel()[:count]


def noisy_sums(sums: Arrays, noise: float, count: int) -> Arrays:
    """As a farm sends them: with noise, beside the noise's variance, and as means over its noisy count."""
    noisy = {name: total + noise * gaussian(total.size).reshape(total.shape) for name, total in sums.items()}
    return {name: total / count for name, total in (noisy | {"variance": np.array([noise**2])}).items()}


class NoiseSupply:
    """Draws each step's noise while the step before it runs. No draw is handed out twice."""

    def __init__(self, count: int) -> None:
        self._count, self._drawer = count, ThreadPoolExecutor(1)
        self._next: Future[Array] | None = None

    def take(self) -> Array:
        noise = self._next.result() if self._next else gaussian(self._count)
        self._next = self._drawer.submit(gaussian, self._count)
        return noise
