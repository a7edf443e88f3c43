"""Default networks for the frames that SB3's own cannot take. Saved policies name this module."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import (
    get_flattened_obs_dim,
    is_image_space,
    is_image_space_channels_first,
)
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    NatureCNN,
)
from torch import Tensor, nn

from sb3_extras._checks import check_choice, whole_number
from sb3_extras._spaces import UnsupportedSpaceError, by_key

_SMALLEST_FOR_NATURE = 36  # Its three convolutions leave one pixel of a side of this length.
# The filters, size and stride of each convolution, and the units after them.
_NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1)), 512  # Mnih 2015
_MINATAR = ((16, 3, 1),), 128  # Young and Tian 2019


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """Two equal neighbours are the height and the width. Otherwise the channels are the fewer."""
    first, middle, last = shape
    return first != middle and (middle == last or first <= last)


def _suits_nature_cnn(space: spaces.Space, normalized_image: bool) -> bool:
    is_image = is_image_space(space, normalized_image=normalized_image)
    return is_image and min((space.shape or ())[1:]) >= _SMALLEST_FOR_NATURE


class FrameCNN(BaseFeaturesExtractor):
    """The Nature CNN for frames of any type and order of axes, or MinAtar's if they are small.

    :param features_dim: the units of the last layer: 512 by default, or 128 for small frames.
    :param channels_first: by default it is told from the shape.
    :param layer_norm: whether the last layer has a LayerNorm before its activation.
    :param normalized_image: `NatureCNN` needs it for frames that are not bytes, and this does not.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        features_dim: int | None = None,
        channels_first: bool | None = None,
        layer_norm: bool = False,
        normalized_image: bool = False,
    ) -> None:
        shape = observation_space.shape or ()
        if len(shape) not in (2, 3):
            raise UnsupportedSpaceError(
                f"CnnPolicy takes frames of two or three axes, not {observation_space}. Use "
                "MlpPolicy, or MultiInputPolicy for a Dict."
            )
        check_choice("channels_first", channels_first, (None, True, False))
        check_choice("layer_norm", layer_norm, (True, False))
        if len(shape) == 2:
            shape, channels_first = (1, *shape), True
        elif channels_first is None:
            channels_first = _has_channels_first(shape)
        channels, *sides = shape if channels_first else (shape[2], *shape[:2])
        convolutions, units = _NATURE if min(sides) >= _SMALLEST_FOR_NATURE else _MINATAR
        units = units if features_dim is None else whole_number("features_dim", features_dim, 1)
        super().__init__(observation_space, units)
        self.channels_first, self.cnn = channels_first, nn.Sequential()
        for filters, size, stride in convolutions:
            kernel = min(size, sides[0]), min(size, sides[1])
            self.cnn.extend([nn.Conv2d(channels, filters, kernel, stride), nn.ReLU()])
            sides = [(side - k) // stride + 1 for side, k in zip(sides, kernel, strict=True)]
            channels = filters
        norms = [nn.LayerNorm(units)] if layer_norm else []
        self.linear = nn.Sequential(
            nn.Linear(channels * sides[0] * sides[1], units), *norms, nn.ReLU()
        )

    def forward(self, observations: Tensor) -> Tensor:
        if observations.ndim == 3:
            observations = observations[:, None]
        images = observations if self.channels_first else observations.permute(0, 3, 1, 2)
        # Pixel by pixel, which is how a fused convolution leaves them.
        return self.linear(self.cnn(images).permute(0, 2, 3, 1).flatten(1))


class CombinedFrames(CombinedExtractor):
    """SB3's, with a `FrameCNN` for each image that its `NatureCNN` cannot take."""

    def __init__(
        self,
        observation_space: spaces.Dict,
        cnn_output_dim: int | None = None,
        normalized_image: bool = False,
    ) -> None:
        parts: dict[str, nn.Module] = {}
        total = 0
        for key, space in observation_space.items():
            if not is_image_space(space, normalized_image=normalized_image):
                parts[key] = nn.Flatten()
                total += get_flattened_obs_dim(space)
                continue
            cnn: BaseFeaturesExtractor
            if _suits_nature_cnn(space, normalized_image):
                cnn = NatureCNN(space, cnn_output_dim or 256, normalized_image)
            else:
                cnn = FrameCNN(space, cnn_output_dim)
            parts[key] = cnn
            total += cnn.features_dim
        BaseFeaturesExtractor.__init__(self, observation_space, total)
        self.extractors = nn.ModuleDict(parts)


def extractor_for(
    usual: type[BaseFeaturesExtractor], space: spaces.Space, options: dict[str, Any]
) -> type[BaseFeaturesExtractor]:
    """SB3's `usual` one wherever that works. `options` are the policy's keyword arguments."""
    if chosen := options.get("features_extractor_class"):
        return chosen
    given = options.get("features_extractor_kwargs") or {}
    normalized = not options.get("normalize_images", True) or given.get("normalized_image", False)
    if usual is NatureCNN:
        needs_ours = given.keys() & {"channels_first", "layer_norm"}
        return usual if _suits_nature_cnn(space, normalized) and not needs_ours else FrameCNN
    if usual is CombinedExtractor and isinstance(space, spaces.Dict):
        images = [x for x in space.values() if is_image_space(x, normalized_image=normalized)]
        return usual if all(_suits_nature_cnn(x, normalized) for x in images) else CombinedFrames
    return usual


def mixes_channel_orders(space: spaces.Space) -> bool:
    """SB3's wrapper can turn all of a Dict's images, but not some of them."""
    images = filter(is_image_space, by_key(space).values())
    return len({*map(is_image_space_channels_first, images)}) > 1
