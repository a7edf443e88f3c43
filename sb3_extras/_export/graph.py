"""`predict(deterministic=True)` as one torch module, from raw observations to the env's actions."""

import copy
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecNormalize
from torch import Tensor, nn

from sb3_extras._export.sources import moments_by_key
from sb3_extras._networks.policy import ExtrasPolicy
from sb3_extras._spaces import ActionFormat, MixedFormat, by_key, paths_of

_EXAMPLE_BATCH = 2  # Torch would take a batch of 1 for a constant.


class _VecNormalization(nn.Module):
    def __init__(self, wrapper: VecNormalize, moments: Any) -> None:
        super().__init__()
        self.clip = float(wrapper.clip_obs)
        self.mean = nn.Buffer(torch.tensor(moments.mean))
        self.std = nn.Buffer(torch.tensor(np.sqrt(moments.var + wrapper.epsilon)))

    def forward(self, values: Tensor) -> Tensor:
        return ((values.double() - self.mean) / self.std).float().clamp(-self.clip, self.clip)


class _ChannelsFirst(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 3, 1, 2)


class _EnvActions(nn.Module):
    """`ActionFormat.to_env`, in the same order of operations so that it rounds alike."""

    def __init__(self, actions: ActionFormat) -> None:
        super().__init__()
        self.shape, self.size, self.continuous = actions.shape, actions.size, actions.continuous
        self.dtype = torch.from_numpy(np.zeros(0, actions.dtype)).dtype
        if self.continuous:
            self.low = nn.Buffer(torch.tensor(actions._low))
            self.high = nn.Buffer(torch.tensor(actions._high))
            self.width = nn.Buffer(torch.tensor(actions._width))
        else:
            self.start = nn.Buffer(torch.tensor(actions.start))

    def forward(self, actions: Tensor) -> Tensor:
        actions = actions.reshape(-1, self.size)
        if self.continuous:
            actions = torch.minimum(self.low + 0.5 * (actions + 1.0) * self.width, self.high)
        else:
            actions = actions + self.start
        return actions.to(self.dtype).reshape(-1, *self.shape)


class _EnvParts(nn.Module):
    """One tensor for each part of a Dict or Tuple, in the space's order."""

    def __init__(self, actions: MixedFormat) -> None:
        super().__init__()
        self.parts = actions.parts
        self.to_env = nn.ModuleList(_EnvActions(part.format) for part in actions.parts)

    def forward(self, actions: Tensor) -> list[Tensor]:
        return [
            to_env(actions[:, columns] if each.continuous else actions[:, columns].long())
            for (_, each, columns), to_env in zip(self.parts, self.to_env, strict=True)
        ]


class DeployedPolicy(nn.Module):
    """Takes a list of tensors like `examples`: one per observation key, then any masks."""

    def __init__(
        self, policy: Any, wrapper: VecNormalize | None, channels_last: bool, action_masks: bool
    ) -> None:
        super().__init__()
        parts, actions = by_key(policy.observation_space), ActionFormat(policy.action_space)
        if channels_last and not any(map(is_image_space, parts.values())):
            raise ValueError(f"channels_last has no image to work on in {policy.observation_space}")
        if action_masks and not (actions.n_choices and isinstance(policy, ExtrasPolicy)):
            raise ValueError("action_masks needs discrete actions and one of sb3_extras' policies")
        self.policy = copy.deepcopy(policy).cpu()  # The model's own keeps its device and its mode.
        self.to_env = _EnvParts(actions) if type(actions) is MixedFormat else _EnvActions(actions)
        self.keys, self.masked = list(parts), action_masks
        self.output_names: list[str] = []
        self.names = ["observation" if key is None else key for key in parts]
        self.preparations = nn.ModuleList()
        self.examples: list[Tensor] = []
        moments = moments_by_key(wrapper, parts) if wrapper else {}
        for key, part in parts.items():
            shape, dtype, preparation = part.shape, part.dtype, nn.Sequential()
            if wrapper and key in moments:
                preparation.append(_VecNormalization(wrapper, moments[key]))
            if channels_last and is_image_space(part):
                shape = (*shape[1:], shape[0])
                preparation.append(_ChannelsFirst())
            self.preparations.append(preparation)
            self.examples.append(torch.from_numpy(np.zeros((_EXAMPLE_BATCH, *shape), dtype)))
        if action_masks:
            self.names.append(self.unused_name("action_masks"))
            self.examples.append(torch.ones(_EXAMPLE_BATCH, actions.n_choices, dtype=torch.bool))
        for path in paths_of(policy.action_space):
            self.output_names.append(self.unused_name(".".join(map(str, ("action", *path)))))
        self.eval()

    def unused_name(self, name: str) -> str:
        """A Dict observation may well have a key such as "action"."""
        return self.unused_name(f"{name}_") if name in self.names + self.output_names else name

    def forward(self, inputs: list[Tensor]) -> Tensor | list[Tensor]:
        parts = {key: self.preparations[i](inputs[i]) for i, key in enumerate(self.keys)}
        observation = parts.get(None, parts)
        if self.masked:
            return self.to_env(self.policy._predict_masked(observation, True, inputs[-1]))
        return self.to_env(self.policy._predict(observation, deterministic=True))
