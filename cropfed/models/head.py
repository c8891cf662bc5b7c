"""A trained head as plain arrays: standardise, then dense layers with ReLU between them."""

import numpy as np

from cropfed.common.arrays import Array, Arrays


def layer_names(layers: int) -> list[str]:
    """The names of the dense layers' arrays, in the order in which Keras lists them."""
    return [f"{part}_{layer}" for layer in range(layers) for part in ("kernel", "bias")]


def standardise(head: Arrays, features: Array) -> Array:
    return np.asarray((features - head["mean"]) / head["deviation"])


def apply_head(head: Arrays, features: Array) -> Array:
    """Class probabilities."""
    values = standardise(head, features)
    for layer in range(sum(name.startswith("kernel_") for name in head)):
        values = (np.maximum(values, 0) if layer else values) @ head[f"kernel_{layer}"] + head[f"bias_{layer}"]
    odds = np.exp(values.astype(np.float64) - values.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))
