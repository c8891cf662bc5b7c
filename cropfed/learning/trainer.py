"""The Keras trainer: one traced step, reused for every farm and round that a process serves."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cropfed.common.arrays import Array
from cropfed.common.backend import keras, tf
from cropfed.common.recipe import Recipe
from cropfed.learning.examples import Examples


class Trainer:
    def __init__(self, network: Any, recipe: Recipe) -> None:
        self._network, self._recipe = network, recipe
        self._optimiser = _optimiser(recipe)
        self._optimiser.build(network.trainable_variables)
        self._fresh_optimiser = [variable.numpy() for variable in self._optimiser.variables]
        self._step = tf.function(self._descend, autograph=False).get_concrete_function(
            tf.TensorSpec(network.input_shape, tf.float32), tf.TensorSpec([None], tf.int64)
        )

    def reset(self, weights: Sequence[Array], rng: np.random.Generator) -> None:
        """Start from `weights` with nothing left of the last farm: workers serve farms in any order."""
        self._network.set_weights(weights)
        for variable, value in zip(self._optimiser.variables, self._fresh_optimiser, strict=True):
            variable.assign(value)
        for layer in self._network.layers:
            if generator := getattr(layer, "seed_generator", None):
                generator.state.assign(np.array([rng.integers(2**31), 0]))

    def weights(self) -> list[Array]:
        return list(self._network.get_weights())

    def epoch(self, examples: Examples, rng: np.random.Generator) -> None:
        order = rng.permutation(len(examples))
        for start in range(0, len(order), self._recipe.batch_size):
            batch = order[start : start + self._recipe.batch_size]
            self._step(tf.constant(examples.inputs[batch], tf.float32), tf.constant(examples.labels[batch], tf.int64))

    def _descend(self, inputs: Any, labels: Any) -> None:
        variables = self._network.trainable_variables
        with tf.GradientTape() as tape:
            logits = self._network(inputs, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        self._optimiser.apply(tape.gradient(loss, variables), variables)


def _optimiser(recipe: Recipe) -> Any:
    if recipe.optimiser == "sgd":
        return keras.optimizers.SGD(recipe.learning_rate, momentum=recipe.momentum)
    return keras.optimizers.Adam(recipe.learning_rate)
