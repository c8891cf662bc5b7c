"""The networks that cropfed knows, one entry each. Reading this table loads no TensorFlow."""

from dataclasses import dataclass

from cropfed.common.errors import CropfedError
from cropfed.common.recipe import Recipe


@dataclass(frozen=True)
class Scaling:
    """A network sees (pixel - mean) / deviation, for pixels from 0 to 255."""

    mean: tuple[float, float, float]
    deviation: tuple[float, float, float]


RAW = Scaling((0, 0, 0), (1, 1, 1))
SIGNED = Scaling((127.5, 127.5, 127.5), (127.5, 127.5, 127.5))
IMAGENET = Scaling((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
# For networks that divide by 255 themselves.
IMAGENET_TIMES_255 = Scaling(IMAGENET.mean, (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class TimmWeights:
    """A timm checkpoint on the hub, and how timm's network differs from Keras's."""

    repository: str
    revision: str
    sha256: str
    scaling: Scaling = IMAGENET
    epsilon: float | None = None
    symmetric_padding: bool = False


@dataclass(frozen=True)
class Architecture:
    application: str
    """Its name in `keras.applications`."""
    smallest: int
    scaling: Scaling
    """What Keras's own weights expect."""
    width: int
    """Channels of the last layer."""
    stages: dict[str, int]
    """Layer names and channels of the middle layers that make the features `stages`."""
    timm: TimmWeights


ARCHITECTURES = {
    "mobilenetv2": Architecture(
        "MobileNetV2",
        smallest=32,
        scaling=SIGNED,
        width=1280,
        stages={f"block_{n}_expand_relu": w for n, w in ((1, 96), (3, 144), (6, 192), (7, 384), (10, 384))},
        timm=TimmWeights(
            "timm/mobilenetv2_100.ra_in1k",
            "5afa12513b048c79b9147a5d210e9bdc50035481",
            "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
            epsilon=1e-5,
            symmetric_padding=True,
        ),
    ),
    "efficientnetb3": Architecture(
        "EfficientNetB3",
        smallest=32,
        scaling=RAW,
        width=1536,
        stages={f"block{n}a_expand_activation": w for n, w in ((2, 144), (3, 192), (4, 288), (5, 576), (6, 816))},
        timm=TimmWeights(
            "timm/tf_efficientnet_b3.ns_jft_in1k",
            "c535b7f55accd867106cecfa1c96ac984b8348fe",
            "ee493f7a7d0e2611730f776deff1f63bd7f46870fbaecb63730cf09f7c9f8040",
            scaling=IMAGENET_TIMES_255,
        ),
    ),
}


def architecture_of(recipe: Recipe) -> Architecture:
    """The recipe's entry, once its size is known to suit it."""
    if recipe.model not in ARCHITECTURES:
        raise CropfedError(f"bad value '{recipe.model}' for 'model'. Choose from: {', '.join(ARCHITECTURES)}.")
    architecture = ARCHITECTURES[recipe.model]
    if recipe.size < architecture.smallest:
        raise CropfedError(f"bad value {recipe.size} for 'size'. {recipe.model} needs {architecture.smallest} or more.")
    return architecture


def feature_width(recipe: Recipe) -> int:
    architecture = architecture_of(recipe)
    return sum(architecture.stages.values()) if recipe.features == "stages" else architecture.width
