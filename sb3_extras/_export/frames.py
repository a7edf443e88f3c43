"""Which of a model's images have their channels first, for a graph that takes them last."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_extras._acting.env_wrappers import turns_images
from sb3_extras._base.algorithm import ExtrasAlgorithm
from sb3_extras._networks.images import mixes_channel_orders
from sb3_extras._spaces import by_key

# A grid's sides may be shorter than its channels, and a picture's are far longer.
_SMALLEST_PICTURE, _MOST_COLOURS = 36, 4


def keys_to_turn(model: ExtrasAlgorithm) -> list[Any]:
    """An env's own order of axes is kept, unless its channels clearly come first."""
    space = model.observation_space
    frames = {
        key: part
        for key, part in by_key(space).items()
        if isinstance(part, spaces.Box) and len(part.shape) in (3, 4)
    }
    if not frames:
        raise ValueError(f"channels_last has no image to work on in {space}")
    were_turned = model._env_turned_images if model.env is None else turns_images(model.env)
    declared = (model.policy.features_extractor_kwargs or {}).get("channels_first")
    keys = []
    for key, part in frames.items():
        is_turned = is_image_space(part) and were_turned
        if is_image_space(part) and were_turned is None:
            is_turned = _looks_turned(part, space)
        if is_turned or (_has_channels_first(*part.shape[-3:]) if declared is None else declared):
            keys.append(key)
    return keys


def _has_channels_first(first: int, middle: int, last: int) -> bool:
    side = min(middle, last)
    is_picture = (
        side > 2 * first if first <= _MOST_COLOURS else side >= max(first, _SMALLEST_PICTURE)
    )
    return first != middle and (middle == last or is_picture)


def _looks_turned(image: spaces.Box, space: spaces.Space) -> bool:
    """For a file that does not say. SB3 turns every image whose first axis is not its shortest."""
    if mixes_channel_orders(space):
        return False
    return not is_image_space_channels_first(image) or image.shape[0] < min(image.shape[1:])
