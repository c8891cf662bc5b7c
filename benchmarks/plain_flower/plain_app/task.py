"""The model and the photos, with the settings of the recipe `rice-paper --split random`."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

MEAN = np.array([123.675, 116.28, 103.53], np.float32)
DEVIATION = np.array([58.395, 57.12, 57.375], np.float32)


def class_folders(photos: str) -> list[Path]:
    return sorted(folder for folder in Path(photos).iterdir() if folder.is_dir())


def load_model(config: Mapping[str, Any]) -> keras.Model:
    shape = (config["size"], config["size"], 3)
    trunk = keras.applications.MobileNetV2(shape, include_top=False, pooling="avg", weights=config["weights"])
    trunk.trainable = False
    model = keras.Sequential(
        [
            keras.Input(shape),
            trunk,
            keras.layers.Dense(256, activation="relu"),
            keras.layers.Dense(128, activation="relu"),
            keras.layers.Dense(len(class_folders(config["photos"])), activation="softmax"),
        ]
    )
    model.compile(
        keras.optimizers.Adam(config["learning-rate"]), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    return model


@cache
def load_data(photos: str, size: int, partition: int, partitions: int) -> tuple[np.ndarray, ...]:
    """One farm's training and test photos, split 80:20. Each worker decodes a farm's photos only once."""
    files = [(path, label) for label, folder in enumerate(class_folders(photos)) for path in sorted(folder.iterdir())]
    own = [files[index] for index in np.random.default_rng(0).permutation(len(files))[partition::partitions]]
    pixels = [Image.open(path).convert("L").resize((size, size), Image.BILINEAR).convert("RGB") for path, _ in own]
    x, y = (np.array(pixels, np.float32) - MEAN) / DEVIATION, np.array([label for _, label in own])
    cut = round(0.8 * len(y))
    return x[:cut], y[:cut], x[cut:], y[cut:]
