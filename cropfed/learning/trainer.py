"""The Keras trainer, plain or private: steps traced once, and reused for every farm that a process serves."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cropfed.common.arrays import Array, Arrays
from cropfed.common.backend import keras, tf
from cropfed.common.recipe import Recipe
from cropfed.learning.privacy.clipping import Clipper
from cropfed.learning.privacy.noise import gaussian
from cropfed.models.trainable import Trainable


class Trainer:
    def __init__(self, trainable: Trainable, recipe: Recipe) -> None:
        self._trainable, self._recipe = trainable, recipe
        network = trainable.network
        self._clipper = Clipper(network, recipe.clip) if recipe.private else None
        self._variables = self._clipper.variables if self._clipper else network.trainable_variables
        self._descent = (
            keras.optimizers.SGD(momentum=recipe.momentum) if recipe.optimiser == "sgd" else keras.optimizers.Adam()
        )
        # Small gradients would round to zero in float16.
        halved = any(layer.compute_dtype == "float16" for layer in network.layers)
        self._optimiser = keras.optimizers.LossScaleOptimizer(self._descent) if halved else self._descent
        self._optimiser.build(self._variables)
        self._fresh = {id(each): each.numpy() for each in self._optimiser.variables if not each.shape}
        # FedProx pulls each farm back toward the model that it was given.
        self._pull = tf.Variable(0.0)
        self._anchors = [tf.Variable(each.value) for each in self._variables] if recipe.strategy == "fedprox" else []

        batch = tf.TensorSpec(network.input_shape, tf.float32), tf.TensorSpec([None], tf.int64)
        if self._clipper:
            self._noise_size = sum(int(np.prod(each.shape)) for each in self._variables)
            self._sums = [tf.Variable(tf.zeros(each.shape)) for each in self._variables]
            noise = tf.TensorSpec([self._noise_size]), tf.TensorSpec([]), tf.TensorSpec([])
            self._add_clipped = _traced(self._add_to_sums, *batch)
            self._noisy_step = _traced(self._descend_with_noise, *noise)
        else:
            self._step = _traced(self._descend, *batch)

    def reset(self, state: Arrays, rng: np.random.Generator, pull: float = 0.0) -> None:
        """Start from `state` with nothing left of the last farm: workers serve farms in any order."""
        for name, variable in (self._trainable.changing | self._trainable.fixed).items():
            variable.assign(state[name])
        for variable in self._optimiser.variables:
            variable.assign(self._fresh[id(variable)] if id(variable) in self._fresh else tf.zeros_like(variable.value))
        for anchor, variable in zip(self._anchors, self._variables, strict=False):
            anchor.assign(variable.value)
        self._pull.assign(pull)
        if self._clipper:
            self._clear_sums()
        for layer in self._trainable.network.layers:
            if generator := getattr(layer, "seed_generator", None):
                generator.state.assign(np.array([rng.integers(2**31), 0]))

    def weights(self) -> Arrays:
        return {name: variable.numpy() for name, variable in self._trainable.changing.items()}

    def set_learning_rate(self, rate: float) -> None:
        self._descent.learning_rate = rate

    def step(self, inputs: Array, labels: Array) -> None:
        """A private trainer has no such step, so nothing can slip past the noise."""
        self._step(tf.constant(inputs, tf.float32), tf.constant(labels, tf.int64))

    def private_step(self, inputs: Array, labels: Array, noise: float, expected_batch: float) -> None:
        """Clip, sum, add noise, scale (Abadi et al., 2016). An empty batch still gets its noise."""
        assert self._clipper
        for start in range(0, len(labels), self._clipper.chunk):
            part = slice(start, start + self._clipper.chunk)
            self._add_clipped(tf.constant(inputs[part], tf.float32), tf.constant(labels[part], tf.int64))
        spread, scale = tf.constant(noise * self._recipe.clip, tf.float32), tf.constant(1 / expected_batch, tf.float32)
        self._noisy_step(tf.constant(gaussian(self._noise_size)), spread, scale)

    def _descend(self, inputs: Any, labels: Any) -> None:
        with tf.GradientTape() as tape:
            logits = self._trainable.network(inputs, training=True)
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            loss = self._optimiser.scale_loss(loss)
        self._apply(tape.gradient(loss, self._variables))

    def _add_to_sums(self, inputs: Any, labels: Any) -> None:
        assert self._clipper
        for total, part in zip(self._sums, self._clipper.clipped_sum(inputs, labels), strict=True):
            total.assign_add(part)

    def _descend_with_noise(self, noise: Any, spread: Any, scale: Any) -> None:
        pieces = tf.split(noise, [total.shape.num_elements() for total in self._sums])
        pairs = zip(self._sums, pieces, strict=True)
        self._apply([(total + spread * tf.reshape(piece, total.shape)) * scale for total, piece in pairs])
        self._clear_sums()

    def _clear_sums(self) -> None:
        for total in self._sums:
            total.assign(tf.zeros_like(total))

    def _apply(self, gradients: list[Any]) -> None:
        if self._anchors:
            pull = self._optimiser.scale_loss(self._pull)
            triples = zip(gradients, self._variables, self._anchors, strict=True)
            gradients = [gradient + pull * (variable.value - anchor) for gradient, variable, anchor in triples]
        self._optimiser.apply(gradients, self._variables)


def _traced(function: Callable[..., None], *signature: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*signature)
