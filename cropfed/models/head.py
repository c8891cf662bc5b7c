"""A trained head as plain arrays: standardise, then dense layers with ReLU between them."""

import numpy as np

from cropfed.common.arrays import Array, Arrays

# A method's state holds the head's arrays and, under `full`, the trunk's changing ones with these prefixes.
TRUNK, STATISTIC = "trunk_", "statistic_"
SCALING = ("mean", "deviation", "centre")


def head_of(state: Arrays) -> Arrays:
    return {name: array for name, array in state.items() if not name.startswith((TRUNK, STATISTIC))}


def unit_length(rows: Array) -> Array:
    return np.asarray(rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-12))


def layer_names(layers: int) -> list[str]:
    """The names of the dense layers' arrays, in the order in which Keras lists them."""
    return [f"{part}_{layer}" for layer in range(layers) for part in ("kernel", "bias")]


def standardise(head: Arrays, features: Array) -> Array:
    """A private head knows only a noisy centre, so each photo's own length does the scaling."""
    if "centre" in head:
        return np.asarray(unit_length(unit_length(features) - head["centre"]) * features.shape[1] ** 0.5)
    return np.asarray((features - head["mean"]) / head["deviation"])


def apply_head(head: Arrays, features: Array) -> Array:
    """Class probabilities."""
    values = standardise(head, features)
    for layer in range(sum(name.startswith("kernel_") for name in head)):
        values = (np.maximum(values, 0) if layer else values) @ head[f"kernel_{layer}"] + head[f"bias_{layer}"]
    odds = np.exp(values.astype(np.float64) - values.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))
