"""Random coloured textures. They come from no photo, so whatever is computed from them is public."""

import numpy as np
from PIL import Image

from cropfed.common.arrays import Array

_SIZE = 128


def draw_texture(rng: np.random.Generator) -> Image.Image:
    """Patches of 1/f noise, sometimes streaked."""
    across, down = np.meshgrid(np.fft.rfftfreq(_SIZE), np.fft.fftfreq(_SIZE))

    def field(low: float, high: float) -> Array:
        angle, stretch = rng.uniform(0, np.pi), np.exp(rng.uniform(0, 3)) if rng.random() < 0.5 else 1
        cos, sin = np.cos(angle), np.sin(angle)
        frequency = np.hypot((across * cos + down * sin) * stretch, down * cos - across * sin)
        frequency[0, 0] = np.inf
        waves = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(_SIZE, _SIZE))) / frequency ** rng.uniform(low, high))
        return np.asarray(waves / waves.std())[..., None]

    def surface() -> Array:
        colour = rng.uniform(30, 220) + rng.normal(0, 30, 3)
        return np.asarray(colour * np.exp(field(0.6, 1.8) * rng.uniform(0.03, 0.3)))

    image = surface()
    for _ in range(rng.integers(1, 5)):
        image += ((field(1, 3) - rng.uniform(0, 2.2)) * rng.uniform(2, 12)).clip(0, 1) * (surface() - image)
    return Image.fromarray(image.clip(0, 255).astype(np.uint8))
