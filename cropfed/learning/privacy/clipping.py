"""The sum of a batch's gradients, each clipped on its own, from a single backward pass.

That pass gives the gradient at every trainable layer's output, example by example. A dense layer's
per-example gradient is the outer product of its input and that, so its norm is the product of their norms
(Goodfellow, 2015). Other layers have few weights, and their per-example gradients are written out.
"""

from typing import Any

from cropfed.common.backend import keras, tf
from cropfed.common.errors import CropfedError
from cropfed.learning.loss import losses
from cropfed.models.footprint import PRIVATE_CHUNK

_MOST_NUMBERS = 2**26  # Of per-example gradients held at once.


class Clipper:
    def __init__(self, network: Any, clip: float, smoothing: float = 0.0) -> None:
        self._clip, self._smoothing = clip, smoothing
        self._layers = [layer for layer in network.layers if layer.trainable_variables]
        if any(isinstance(layer, keras.layers.BatchNormalization | keras.Model) for layer in self._layers):
            raise CropfedError("Private training needs a flat network with frozen batch norm.")
        self.variables = [variable for layer in self._layers for variable in layer.trainable_variables]
        taps = [(layer.input, layer.output) for layer in self._layers]
        self._tapped = keras.Model(network.inputs[0], (network.outputs[0], taps))
        written_out = sum(layer.count_params() for layer in self._layers if not _is_dense(layer))
        self._chunk = max(1, min(PRIVATE_CHUNK, _MOST_NUMBERS // max(written_out, 1)))

    def clipped_sum(self, inputs: Any, labels: Any) -> list[Any]:
        """One tensor for each of `variables`. Photos go through a few at a time, to bound memory."""
        if len(inputs.shape) == 2:
            return self._chunk_sum(inputs, labels)

        def add_chunk(start: Any, sums: list[Any]) -> tuple[Any, list[Any]]:
            end = start + self._chunk
            parts = zip(sums, self._chunk_sum(inputs[start:end], labels[start:end]), strict=True)
            return end, [total + tf.ensure_shape(part, total.shape) for total, part in parts]

        zeros = [tf.zeros(variable.shape) for variable in self.variables]
        _, sums = tf.while_loop(lambda start, _: start < tf.size(labels), add_chunk, (0, zeros), parallel_iterations=1)
        return list(sums)

    def _chunk_sum(self, inputs: Any, labels: Any) -> list[Any]:
        with tf.GradientTape() as tape:
            logits, taps = self._tapped(inputs, training=True)
            loss = tf.reduce_sum(losses(labels, logits, self._smoothing))
        slopes = tape.gradient(loss, [output for _, output in taps])
        parts = [
            (_Dense if _is_dense(layer) else _WrittenOut)(layer, given, slope)
            for layer, (given, _), slope in zip(self._layers, taps, slopes, strict=True)
        ]
        norms = tf.sqrt(tf.add_n([part.squared_norms for part in parts]))
        # A photo that overflows adds nothing. Otherwise a failed step would tell that there is such a photo.
        factors = tf.where(tf.math.is_finite(norms), self._clip / tf.maximum(norms, self._clip), 0.0)
        return [total for part in parts for total in part.weighted_sum(factors)]


def _is_dense(layer: Any) -> bool:
    """cropfed's dense layers have their activation as a layer of its own."""
    plain = isinstance(layer, keras.layers.Dense) and layer.activation is keras.activations.linear
    return plain and layer.use_bias and len(layer.input.shape) == 2


def _finite(values: Any) -> Any:
    return tf.where(tf.math.is_finite(values), values, 0.0)


def _squares(rows: Any) -> Any:
    return tf.reduce_sum(tf.square(rows), axis=list(range(1, len(rows.shape))))


class _Dense:
    def __init__(self, layer: Any, inputs: Any, slopes: Any) -> None:
        self._inputs, self._slopes = inputs, slopes
        self.squared_norms = (_squares(inputs) + 1) * _squares(slopes)  # The 1 is the bias's input.

    def weighted_sum(self, factors: Any) -> list[Any]:
        slopes = _finite(self._slopes) * factors[:, None]
        return [tf.matmul(_finite(self._inputs), slopes, transpose_a=True), tf.reduce_sum(slopes, axis=0)]


class _WrittenOut:
    def __init__(self, layer: Any, inputs: Any, slopes: Any) -> None:
        variables = layer.trainable_variables

        def one(example: tuple[Any, Any]) -> list[Any]:
            with tf.GradientTape() as tape:
                output = layer(example[0][None])
            return list(tape.gradient(output, variables, output_gradients=example[1][None]))

        self._gradients = tf.map_fn(one, (inputs, slopes), fn_output_signature=[tf.float32] * len(variables))
        self.squared_norms = tf.add_n([_squares(each) for each in self._gradients])

    def weighted_sum(self, factors: Any) -> list[Any]:
        return [tf.tensordot(factors, _finite(each), 1) for each in self._gradients]
