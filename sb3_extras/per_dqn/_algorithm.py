"""Prioritized double DQN."""

import warnings
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import dqn
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import LinearSchedule
from torch import Tensor

from sb3_extras._base.algorithm import ExtrasAlgorithm, Figures
from sb3_extras._checks import Clip, Rate, check_choice, check_number, whole_number
from sb3_extras._kernels.native import Random
from sb3_extras._learning.losses import huber, weighted_mean
from sb3_extras._learning.torch_update import Batch, follow
from sb3_extras._networks.policy import ExtrasPolicy
from sb3_extras.per_dqn._fused import FusedDQN, epsilon_greedy
from sb3_extras.per_dqn._losses import best_legal, categorical_target, double_q_target
from sb3_extras.per_dqn._networks import NoisyLinear, with_noise
from sb3_extras.per_dqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

_ZETA_EXPONENT, _LONGEST_HOLD = 2.0, 10_000  # Those of the ez-greedy paper.


class PERDQN(ExtrasAlgorithm):
    """DQN with prioritized replay, double Q-learning and action repeat.

    It takes the arguments of SB3's `DQN`, the shared ones of docs/arguments.md, and:

    :param double_q: whether the online network picks the action that the target values.
    :param ez_greedy: hold exploratory actions for a heavy-tailed random time (Dabney 2020).
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _stock_policies: ClassVar = {getattr(dqn, name): name for name in policy_aliases}
    _file_name = "PERDQN"
    _action_spaces = (spaces.Discrete,)
    _fused_class = FusedDQN
    _clip_parts: ClassVar = {"q_net": "qf"}
    _aliases = ("q_net", "q_net_target")

    q_net: Any
    q_net_target: Any
    target_update_interval: int
    exploration_fraction: float
    exploration_initial_eps: float
    exploration_final_eps: float
    double_q: bool
    ez_greedy: bool

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: Rate = 5e-4,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 64,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 2,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        target_update_interval: int = 250,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        max_grad_norm: Clip = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        backend: str = "auto",
        prioritized_replay: bool | str = True,
        priority_alpha: float | None = None,
        priority_beta: float | None = None,
        priority_eps: float | None = None,
        action_repeat: int = 1,
        random_steps: int | None = None,
        normalize_observations: bool | str = False,
        max_grad_value: Clip = None,
        double_q: bool = True,
        ez_greedy: bool = False,
    ) -> None:
        self.exploration_rate = 0.0
        self._n_calls = 0
        self._configure(locals())

    def _check_arguments(self) -> None:
        super()._check_arguments()
        self.target_update_interval = whole_number(
            "target_update_interval", self.target_update_interval, 1
        )
        check_number("exploration_fraction", self.exploration_fraction)
        for name in ("exploration_initial_eps", "exploration_final_eps"):
            check_number(name, getattr(self, name), high=1)
        for name in ("double_q", "ez_greedy"):
            check_choice(name, getattr(self, name), (True, False))
        if self.ez_greedy and self._overrides("explore"):
            raise ValueError("ez_greedy belongs to the default `explore`, which is overridden")

    def _setup_model(self) -> None:
        super()._setup_model()
        start, end = self.exploration_initial_eps, self.exploration_final_eps
        fraction = self.exploration_fraction
        self.exploration_schedule = LinearSchedule(start if fraction else end, end, fraction or 1)
        if self._actions.has_start and not isinstance(self.policy, ExtrasPolicy):
            raise ValueError("Actions that do not start at 0 need one of sb3_extras' policies")
        if self.n_envs > self.target_update_interval:
            warnings.warn(
                f"The number of environments used is greater than target_update_interval "
                f"({self.n_envs} > {self.target_update_interval}), so the target network is "
                f"updated every {self.n_envs} steps.",
                stacklevel=2,
            )

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not getattr(PERDQN, method)

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"q_net": self.policy.optimizer}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def _noise(self, networks: torch.nn.Module, rows: int) -> Any:
        noisy = getattr(self.q_net, "noisy", False)
        layers = [m for m in networks.modules() if isinstance(m, NoisyLinear)] if noisy else []
        return with_noise(layers, self._generator, rows)

    def _act(self, masks: np.ndarray | None) -> np.ndarray:
        fused: Any = self._backend.update
        if fused:
            chosen, self._exploring = fused.act(self._last_obs, masks)
            return chosen
        with torch.no_grad(), self._noise(self.q_net, self.n_envs):
            values = self.q_net(self._last_obs_tensor()).cpu().numpy()
        chosen = np.asarray(self.explore(values, masks)).reshape(self.n_envs, 1)
        if masks is not None and not self._actions.allows(masks, chosen).all():
            raise ValueError("`explore` chose an action that the mask forbids")
        return chosen

    def explore(self, q_values: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        """Choose each env's action, counted from 0. Override it for another exploration rule.

        Both arguments have shape (envs, actions). The default is epsilon-greedy in each env.
        """
        values = np.ascontiguousarray(q_values, np.float32)
        illegal = np.zeros_like(values) if action_masks is None else (~action_masks).astype("f")
        chosen, self._exploring = np.zeros((len(values), 1), np.int64), np.zeros(len(values), bool)
        random, epsilon = Random.of(self._generator), float(self.exploration_rate)
        epsilon_greedy(random, values, illegal, epsilon, chosen, self._exploring)
        return chosen[:, 0]

    def _hold_durations(self, at_random: bool) -> np.ndarray | int | None:
        if not self.ez_greedy:
            return super()._hold_durations(at_random)
        lengths = np.minimum(self._generator.zipf(_ZETA_EXPONENT, self.n_envs), _LONGEST_HOLD)
        return self.action_repeat * np.where(at_random or self._exploring, lengths, 1)

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            fused: Any = self._backend.current(self.batch_size)
            if fused:
                fused.update_target(self.tau)
            else:
                follow(self.q_net, self.q_net_target, self.tau)
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def td_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each transition's loss and TD error, as columns. Override it for another loss.

        The caller applies the importance weights, and takes new priorities from the errors.
        """
        if getattr(self.q_net, "n_atoms", 1) > 1:
            return self._categorical_loss(batch)
        with torch.no_grad():
            next_target = self.q_net_target(batch.next_observations)
            chooser = self.q_net(batch.next_observations) if self.double_q else next_target
            targets = double_q_target(
                batch.rewards, batch.discounts, chooser, next_target, batch.next_action_masks
            )
        errors = self.q_net(batch.observations).gather(1, batch.actions) - targets
        return huber(errors), errors

    def _categorical_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        rows, atoms = torch.arange(len(batch.actions), device=self.device), self.q_net.atoms
        with torch.no_grad():
            following = self.q_net_target.outputs(batch.next_observations).softmax(dim=2)
            chooser = self.q_net(batch.next_observations) if self.double_q else following @ atoms
            best = best_legal(chooser, batch.next_action_masks)[:, 0]
            target = categorical_target(
                batch.rewards, batch.discounts, following[rows, best], atoms
            )
        predicted = self.q_net.outputs(batch.observations)[rows, batch.actions[:, 0]].log_softmax(1)
        divergence = (torch.xlogy(target, target) - target * predicted).sum(dim=1, keepdim=True)
        return divergence, divergence

    def _torch_update(self, batch: Batch) -> tuple[Tensor, Figures]:
        with self._noise(self.policy, 1):
            losses, errors = self.td_loss(batch)
        loss = weighted_mean(losses, batch.weights)
        self._descend("q_net", loss)
        return errors.detach(), {"train/loss": loss}

    def predict(
        self,
        observation: Any,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Greedy if `deterministic`, and otherwise epsilon-greedy. It never repeats an action."""
        chosen, state = super().predict(observation, state, episode_start, True, action_masks)
        if deterministic:
            return chosen, state
        # Seeded from NumPy's global generator, as SB3's coin is, and not from training's own.
        generator, count = np.random.default_rng(np.random.randint(2**31)), chosen.size
        masks = None if action_masks is None else self._actions.read_masks(action_masks, count)
        at_random = self._actions.to_env(self._actions.uniform(generator, count, masks))
        exploring = generator.random(chosen.shape) < self.exploration_rate
        return np.where(exploring, at_random.reshape(chosen.shape), chosen), state
