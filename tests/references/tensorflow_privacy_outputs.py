"""Writes tests/data/tensorflow_privacy_outputs.json from TensorFlow Privacy itself.

It cannot be installed beside Flower, so give it an environment of its own, on Python 3.11:

    pip install tensorflow==2.15.1 tensorflow-privacy==0.9.0
    python tests/references/tensorflow_privacy_outputs.py
"""

import json
from pathlib import Path

import numpy as np

CLIP, NOISE, BATCH, DELTA = 1.5, 5.0, 12, 1e-5
NETWORKS = ("dense", "convolutional")
# Sampling rate, noise multiplier and steps. The first is the CropsDisNet paper's setting on potato.
SETTINGS = ((250 / 1506, 5.0, 603), (0.01, 1.1, 6000), (0.1, 0.8, 50), (1.0, 10.0, 40))


def example(keras, kind):
    """The same network, weights and batch under either version of Keras."""
    layers, rng = keras.layers, np.random.RandomState(0)
    values = inputs = keras.Input((6,) if kind == "dense" else (10, 10, 3))
    if kind == "convolutional":
        values = layers.ReLU()(layers.MaxPooling2D()(layers.Conv2D(4, 3)(values)))
        values = layers.Conv2D(4, 3, strides=2, padding="same", activation="relu")(values)
        values = layers.SeparableConv2D(3, 3, padding="same")(layers.DepthwiseConv2D(3, padding="same")(values))
        values = layers.Flatten()(values)
    network = keras.Model(inputs, layers.Dense(3)(layers.ReLU()(layers.Dense(5)(values))))
    network.set_weights([rng.normal(0, 0.35, weight.shape) for weight in network.get_weights()])
    # From faint to strong, so that some gradients are clipped and some are not.
    batch = (rng.normal(size=(BATCH, *inputs.shape[1:])).T * np.geomspace(0.05, 8, BATCH)).T
    return network, batch.astype(np.float32), rng.randint(3, size=BATCH).astype(np.int64)


def main():
    import tensorflow as tf
    import tensorflow_privacy as privacy
    from tensorflow_privacy.privacy.analysis import compute_dp_sgd_privacy_lib as analysis

    def gradient(kind, noise, clip=CLIP):
        """What one SGD step of size 1 subtracts from the weights."""
        network, batch, labels = example(tf.keras, kind)
        before = np.concatenate([weight.ravel() for weight in network.get_weights()])
        optimiser = privacy.DPKerasSGDOptimizer(clip, noise, num_microbatches=BATCH, learning_rate=1.0)
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, network(batch))
        optimiser.minimize(losses, network.trainable_variables, tape=tape)
        return (before - np.concatenate([weight.ravel() for weight in network.get_weights()])).astype(float)

    outputs = {kind: gradient(kind, 0.0).round(8).tolist() for kind in NETWORKS}
    outputs |= {f"{kind} unclipped": gradient(kind, 0.0, 1e9).round(8).tolist() for kind in NETWORKS}
    outputs["spread"] = np.std([gradient("convolutional", NOISE) - outputs["convolutional"] for _ in range(60)])
    outputs["epsilons"] = [
        analysis._compute_dp_sgd_example_privacy(
            (steps - 0.5) * rate, noise, DELTA, used_microbatching=False, poisson_subsampling_probability=rate
        )
        for rate, noise, steps in SETTINGS
    ]
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in outputs.items())
    (Path(__file__).parents[1] / "data" / "tensorflow_privacy_outputs.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main()
