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

from sb3_extras._acting.exploration import epsilon_greedy, has_own_sample
from sb3_extras._base.algorithm import ExtrasAlgorithm, explaining_keywords
from sb3_extras._base.presets import taking_presets
from sb3_extras._checks import Clip, Rate, check_choice, check_number, is_library_code, whole_number
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import Noise
from sb3_extras._learning.imitation import margin_loss
from sb3_extras._learning.losses import categorical_target, huber, weighted_mean
from sb3_extras._learning.steps import live
from sb3_extras._learning.updater import Metrics
from sb3_extras._networks.layers import submodule
from sb3_extras._networks.policy import ExtrasPolicy
from sb3_extras.per_dqn._losses import best_legal, double_q_target, of_actions
from sb3_extras.per_dqn._networks import noisy_layers, noisy_values, with_noise
from sb3_extras.per_dqn._presets import strong
from sb3_extras.per_dqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

_ZETA_EXPONENT, _LONGEST_HOLD = 2.0, 10_000  # Those of the ez-greedy paper.


@documented
class PERDQN(ExtrasAlgorithm):
    """DQN with prioritized replay, double Q-learning and action repeat.

    Its arguments begin with those of SB3's `DQN`, in the same order.

    :param double_q: whether the online network picks the action that the target values.
    :param ez_greedy: hold exploratory actions for a heavy-tailed random time (Dabney 2020).
    :param target_update_interval: env steps between moves of the target network.
    :param exploration_fraction: the share of the run over which epsilon falls.
    :param exploration_initial_eps: the chance of a random action at the start.
    :param exploration_final_eps: that chance from then on.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _stock_policies: ClassVar = {getattr(dqn, name): name for name in policy_aliases}
    _presets: ClassVar = {"strong": strong}
    _file_name = "PERDQN"
    _action_spaces = (spaces.Discrete,)
    _losses = ("td_loss",)
    _clip_parts: ClassVar = {"q_net": "qf"}
    _aliases = ("q_net", "q_net_target")

    q_net: Any
    q_net_target: Any

    @explaining_keywords
    @taking_presets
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
        preset: str | None = None,
        backend: str = "auto",
        prioritized_replay: bool | str = True,
        priority_alpha: float | None = None,
        priority_beta: float | None = None,
        priority_eps: float | None = None,
        action_repeat: int = 1,
        random_steps: int | None = None,
        random_repeat: int | None = None,
        normalize_observations: bool | str = "auto",
        normalize_rewards: bool | str = "auto",
        max_grad_value: Clip = None,
        demonstration_share: float = 0.5,
        bc_coef: float = 1.0,
        learning_rate_decay: float = 0.0,
        replay_recency: float = 0.0,
        random_episodes: int = 0,
        double_q: bool = True,
        ez_greedy: bool = False,
    ) -> None:
        self.exploration_rate = 0.0
        self._n_calls = 0
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,
            gamma=gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            max_grad_norm=max_grad_norm,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            backend=backend,
            prioritized_replay=prioritized_replay,
            priority_alpha=priority_alpha,
            priority_beta=priority_beta,
            priority_eps=priority_eps,
            action_repeat=action_repeat,
            random_steps=random_steps,
            random_repeat=random_repeat,
            normalize_observations=normalize_observations,
            normalize_rewards=normalize_rewards,
            max_grad_value=max_grad_value,
            demonstration_share=demonstration_share,
            bc_coef=bc_coef,
            learning_rate_decay=learning_rate_decay,
            replay_recency=replay_recency,
            random_episodes=random_episodes,
        )
        self.target_update_interval = target_update_interval
        self.exploration_fraction = exploration_fraction
        self.exploration_initial_eps = exploration_initial_eps
        self.exploration_final_eps = exploration_final_eps
        self.double_q = double_q
        self.ez_greedy = ez_greedy
        if _init_setup_model:
            self._setup_new_model()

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
        if self.ez_greedy and not is_library_code(self.explore):
            raise ValueError("ez_greedy belongs to the default `explore`, which is overridden")

    def _setup_model(self) -> None:
        super()._setup_model()
        self._exploring = [False] * self.n_envs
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

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {"q_net": self.policy.optimizer}

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "policy.optimizer"], []

    def _normal_draws(self, rows: int, *networks: torch.nn.Module) -> Noise:
        if not getattr(networks[0], "noisy", False):
            return None
        count = sum(layer.n_draws for layer in noisy_layers(*networks))
        return self._generator.standard_normal((rows, count), np.float32)

    def _act(self, observations: Any, masks: np.ndarray | None) -> np.ndarray:
        q_net = submodule(self.policy, "q_net")
        noise = self._normal_draws(self.n_envs, q_net)
        values = self._infer(q_net, noisy_values, observations, noise)
        chosen = np.asarray(self.explore(values, masks)).reshape(self.n_envs, 1)
        if masks is not None and not self._actions.allows(masks, chosen).all():
            raise ValueError("`explore` chose an action that the mask forbids")
        return chosen

    def _needs_own_acting(self) -> str | None:
        in_use = {"ez_greedy": self.ez_greedy, "noisy": getattr(self.q_net, "noisy", False)}
        in_use["An overridden `explore`"] = not is_library_code(self.explore)
        return next((name for name, is_on in in_use.items() if is_on), None)

    def explore(self, q_values: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        """Choose each env's action, counted from 0. Override it for another exploration rule.

        Both arguments have shape (envs, actions). The default is epsilon-greedy in each env.

        :param q_values: a row for each env.
        :param action_masks: true for each legal action, or None if the env has no masks.
        """
        epsilon = self.exploration_rate
        chosen, self._exploring = epsilon_greedy(q_values, action_masks, epsilon, self._generator)
        if True in self._exploring and has_own_sample(self.action_space):
            envs = np.flatnonzero(self._exploring)
            masks = None if action_masks is None else action_masks[envs]
            chosen[envs] = self._sampled_by_space(len(envs), masks)[:, 0]
        return chosen

    def _hold_durations(self, at_random: bool) -> np.ndarray | int | None:
        if not self.ez_greedy or (at_random and self.random_repeat):
            return super()._hold_durations(at_random)
        lengths = np.minimum(self._generator.zipf(_ZETA_EXPONENT, self.n_envs), _LONGEST_HOLD)
        return self.action_repeat * np.where(at_random or self._exploring, lengths, 1)

    def _on_step(self) -> None:
        if self._has_ended_round():
            self._n_calls += 1
            if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
                self._update_target()
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _update_target(self) -> None:
        self._run_recorded("target", lambda: self._polyak_update(self.q_net, self.q_net_target))

    def _on_pretraining_step(self) -> None:
        """With no env steps to count, the target follows the updates."""
        super()._on_pretraining_step()
        if self._n_updates % self.target_update_interval == 0:
            self._update_target()
        schedule = self.exploration_schedule
        if type(schedule) is LinearSchedule and schedule.start == 1:  # A random warm-up too.
            schedule.start = self.exploration_initial_eps = self.exploration_final_eps

    @staticmethod
    def _choose(network: Any, observations: Any, noise: Tensor | None, masks: Any) -> Tensor:
        return best_legal(network(observations), masks)

    def _inspect(self, batch: Batch) -> tuple[Tensor, Tensor]:
        values = self.q_net(batch.observations)
        return values.gather(1, batch.actions), best_legal(values, batch.action_masks)

    def _settings(self) -> tuple[Any, ...]:
        return self.q_net, self.q_net_target, self.td_loss, self.double_q

    def _draw_noise(self, batch_size: int) -> tuple[Noise, Noise]:
        return self._normal_draws(1, self.q_net, self.q_net_target), None

    def _update(self, batch: Batch, skipped: str) -> tuple[Tensor, Metrics]:
        with with_noise(noisy_layers(self.q_net, self.q_net_target), batch.noise):
            losses, td_errors = self.td_loss(batch)
            loss = weighted_mean(losses, batch.weights)
            metrics = {"loss": loss}
            if self._imitates(batch):
                metrics["bc_loss"] = live(self._bc_weight) * self._imitation_loss(batch, loss)
                loss = loss + metrics["bc_loss"]
        has_units = getattr(self.q_net, "n_atoms", 1) == 1  # A divergence has none.
        self._step("q_net", self._without_units(loss, 2 * has_units))
        return self._without_units(td_errors, has_units), metrics

    def td_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each transition's loss and TD error, as columns. Override it for another loss.

        The caller applies the importance weights, and takes new priorities from the errors.
        """
        if getattr(self.q_net, "n_atoms", 1) > 1:
            return self._categorical_loss(batch)
        targets = self._value_targets(batch)
        errors = self.q_net(batch.observations).gather(1, batch.actions) - targets
        return huber(errors, self._value_unit()), errors

    @torch.no_grad()
    def _value_targets(self, batch: Batch) -> Tensor:
        next_target = self.q_net_target(batch.next_observations)
        chooser = self.q_net(batch.next_observations) if self.double_q else next_target
        return double_q_target(
            batch.rewards, batch.discounts, chooser, next_target, batch.next_action_masks
        )

    def _imitation_loss(self, batch: Batch, td_loss: Tensor) -> Tensor:
        """On expected values, whatever `td_loss` compares."""
        assert batch.is_demonstration is not None
        values, rows = self.q_net(batch.observations), batch.is_demonstration
        errors = values.gather(1, batch.actions) - self._value_targets(batch)
        return margin_loss(values, batch.actions, batch.action_masks, rows, errors, td_loss)

    def _categorical_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        atoms = self.q_net.atoms
        with torch.no_grad():
            following = self.q_net_target.outputs(batch.next_observations).softmax(dim=2)
            chooser = self.q_net(batch.next_observations) if self.double_q else following @ atoms
            best = of_actions(following, best_legal(chooser, batch.next_action_masks))
            target = categorical_target(batch.rewards, batch.discounts, best, atoms)
        predicted = of_actions(self.q_net.outputs(batch.observations), batch.actions).log_softmax(1)
        divergence = (torch.xlogy(target, target) - target * predicted).sum(dim=1, keepdim=True)
        return divergence, divergence

    def _predict(
        self, observation: Any, state: Any, episode_start: Any, deterministic: bool, masks: Any
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Greedy if `deterministic`, and otherwise epsilon-greedy. It never repeats an action."""
        chosen, state = super()._predict(observation, state, episode_start, True, masks)
        if deterministic:
            return chosen, state
        # From torch's global generator: HER and SB3's buffers train on NumPy's.
        coins = torch.rand(chosen.size).tolist()
        if coins and min(coins) < self.exploration_rate:
            chosen = self._with_random_choices(chosen.copy(), coins, masks)
        return chosen, state

    def _with_random_choices(
        self, chosen: np.ndarray, coins: list[float], masks: Any
    ) -> np.ndarray:
        actions, picks = self._actions, torch.rand(len(coins)).tolist()
        masks = None if masks is None else actions.read_masks(masks, len(coins))
        for row, coin in enumerate(coins):
            if coin < self.exploration_rate and has_own_sample(self.action_space):
                drawn = self._sampled_by_space(1, None if masks is None else masks[row, None])
                chosen.flat[row] = actions.to_env(drawn)[0]
            elif coin < self.exploration_rate:
                legal = range(actions.n_choices) if masks is None else np.flatnonzero(masks[row])
                chosen.flat[row] = actions.start[0] + legal[int(picks[row] * len(legal))]
        return chosen
