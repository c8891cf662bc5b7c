"""Builds Keras networks. Each takes pixels from 0 to 255 and scales them itself."""

from typing import Any

from safetensors import SafetensorError

from cropfed.common.backend import keras
from cropfed.common.errors import CropfedError
from cropfed.common.recipe import Recipe
from cropfed.models.architectures import architecture_of
from cropfed.models.timm_weights import load_timm
from cropfed.models.weights import weights_file


def build_body(recipe: Recipe) -> Any:
    """The pretrained network without its classifier."""
    architecture = architecture_of(recipe)
    path = weights_file(recipe)
    from_keras = path.suffix.lower() == ".h5"
    scaling = architecture.scaling if from_keras else architecture.timm.scaling
    pixels = keras.Input((recipe.size, recipe.size, 3), name="pixels")
    scaled = keras.layers.Rescaling(
        scale=[1 / deviation for deviation in scaling.deviation],
        offset=[-mean / deviation for mean, deviation in zip(scaling.mean, scaling.deviation, strict=True)],
        name="scale_pixels",
    )(pixels)
    body = getattr(keras.applications, architecture.application)(
        include_top=False, weights=None, input_tensor=scaled, input_shape=pixels.shape[1:]
    )
    try:
        if not from_keras:
            return load_timm(body, path, architecture.timm)
        body.load_weights(path)
    except (ValueError, OSError, TypeError, SafetensorError) as error:
        raise CropfedError(
            f"{path} does not hold weights for {recipe.model}: {str(error).splitlines()[0]}. Give the "
            f"model.safetensors of {architecture.timm.repository}, or Keras's .h5 file without the top."
        ) from error
    return body


def build_trunk(recipe: Recipe) -> Any:
    """Pixels to features: the spatial means of the last layer, or their roots at five middle layers."""
    body = build_body(recipe)
    if recipe.features == "last":
        features = keras.layers.GlobalAveragePooling2D()(body.outputs[0])
    else:
        maps = [body.get_layer(name).output for name in architecture_of(recipe).stages]
        means = keras.layers.Concatenate()([keras.layers.GlobalAveragePooling2D()(stage) for stage in maps])
        # A signed root, smooth at zero. It shortens the long tails that least squares is thrown by.
        features = means / keras.ops.sqrt(keras.ops.abs(means) + 1e-3)
    return keras.Model(body.inputs[0], features, name="trunk")


def build_head(recipe: Recipe, width: int, classes: int) -> Any:
    """Standardised features to logits."""
    values = features = keras.Input((width,))
    for units in recipe.hidden:
        values = keras.layers.Dense(units, activation="relu")(values)
        if recipe.dropout:
            values = keras.layers.Dropout(recipe.dropout)(values)
    return keras.Model(features, keras.layers.Dense(classes)(values), name="head")
