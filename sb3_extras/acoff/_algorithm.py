"""An off-policy actor-critic with a score-function actor and a baseline."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy  # It imports `special`, which is slow, on first use.
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor

from sb3_extras._base.algorithm import ExtrasAlgorithm, Figures
from sb3_extras._checks import (
    Clip,
    Rate,
    check_choice,
    check_number,
    refuse_unused,
    whole_number,
)
from sb3_extras._learning.losses import critic_loss, td_target
from sb3_extras._learning.torch_update import Batch, batch_from, follow
from sb3_extras.acoff import _losses as losses
from sb3_extras.acoff._fused import FusedACOff
from sb3_extras.acoff._fused_policy import mirror
from sb3_extras.acoff.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

_DISCRETE_ENTROPY_SHARE = 0.5


class ActorAnalysis(NamedTuple):
    """Arrays over (state, action drawn there). Actions are in the env's own units."""

    observations: Any
    actions: np.ndarray
    q_values: np.ndarray
    advantages: np.ndarray


class ACOff(ExtrasAlgorithm):
    """An actor-critic for Box, Discrete, MultiDiscrete and MultiBinary actions.

    It takes the arguments of SB3's `SAC`, the shared ones of docs/arguments.md, and:

    :param qf_learning_rate: the rate of the critics and the baseline. None follows the actor's.
    :param log_std_learning_rate: the rate of the log std's free part. None follows the actor's.
    :param baseline: "value" for a learned V, "mean" for the mean of a state's actions, or None.
    :param normalize_advantage: whether advantages are standardised over the batch.
    :param n_action_samples: actions drawn per replayed state, or "all" for Discrete.
    :param normalize_rewards: whether rewards are divided by their root mean square.
    :param noise_correlation: the lag-1 correlation of the noise from which actions are drawn.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _file_name = "ACOff"
    _action_spaces = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    _fused_class = FusedACOff
    _clip_parts: ClassVar = {"actor": "pi", "critic": "qf", "value_net": "qf"}
    _aliases = ("actor", "critic", "critic_target", "value_net", "log_ent_coef")

    actor: Any
    critic: Any
    critic_target: Any
    value_net: Any
    log_ent_coef: Tensor
    ent_coef: str | float
    target_update_interval: int
    target_entropy: str | float
    qf_learning_rate: Rate | None
    log_std_learning_rate: Rate | None
    baseline: str | None
    normalize_advantage: bool
    n_action_samples: Any
    normalize_rewards: bool
    noise_correlation: float

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: Rate = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 128,
        tau: float = 0.01,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int = 1,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        ent_coef: str | float = "auto",
        target_update_interval: int = 1,
        target_entropy: str | float = "auto",
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        backend: str = "auto",
        prioritized_replay: bool | str = False,
        priority_alpha: float | None = None,
        priority_beta: float | None = None,
        priority_eps: float | None = None,
        action_repeat: int = 1,
        random_steps: int | None = None,
        normalize_observations: bool | str = "auto",
        max_grad_norm: Clip = None,
        max_grad_value: Clip = None,
        qf_learning_rate: Rate | None = None,
        log_std_learning_rate: Rate | None = None,
        baseline: str | None = "value",
        normalize_advantage: bool = True,
        n_action_samples: int | str = 8,
        normalize_rewards: bool = True,
        noise_correlation: float = 0.0,
    ) -> None:
        self._configure(locals())

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.use_sde or self.use_sde_at_warmup or self.sde_sample_freq != -1:
            raise ValueError("ACOff has no gSDE. For smooth exploration, set noise_correlation.")
        if not issubclass(self.policy_class, MlpPolicy):
            raise ValueError("ACOff needs one of the policies in sb3_extras.acoff, or a subclass")
        check_choice("baseline", self.baseline, ("value", "mean", None))
        for name in ("normalize_advantage", "normalize_rewards"):
            check_choice(name, getattr(self, name), (True, False))
        self.target_update_interval = whole_number(
            "target_update_interval", self.target_update_interval, 1
        )
        if self.n_action_samples != "all":
            self.n_action_samples = whole_number("n_action_samples", self.n_action_samples, 1)
        elif not isinstance(self.action_space, spaces.Discrete):
            raise ValueError('n_action_samples="all" is possible for Discrete actions only')
        if self.baseline == "mean" and self.n_action_samples == 1:
            raise ValueError('baseline="mean" needs n_action_samples >= 2, or every advantage is 0')
        check_number("noise_correlation", self.noise_correlation, high=0.9999)
        if not self._actions.continuous:
            refuse_unused(
                "discrete actions have no std", log_std_learning_rate=self.log_std_learning_rate
            )
        self._initial_ent_coef()
        if self.target_entropy != "auto":
            check_number("target_entropy", self.target_entropy, -math.inf)
            if not isinstance(self.ent_coef, str):
                refuse_unused("ent_coef is fixed", target_entropy=self.target_entropy)
            if not self._actions.continuous:
                highest = float(np.log(self._actions.choices).sum())
                check_number("target_entropy", self.target_entropy, high=highest)

    def _initial_ent_coef(self) -> float:
        if not isinstance(self.ent_coef, str):
            check_number("ent_coef", self.ent_coef)
            return self.ent_coef or 1.0
        kind, _, start = self.ent_coef.partition("_")
        try:
            if kind == "auto" and 0 < (value := float(start or 0.1)) < math.inf:
                return value
        except ValueError:
            pass
        raise ValueError(
            f'ent_coef must be a number, "auto" or like "auto_0.1", not {self.ent_coef!r}'
        )

    def _setup_model(self) -> None:
        super()._setup_model()
        self.log_ent_coef.data.fill_(math.log(self._initial_ent_coef()))

    def _setup_noise(self) -> None:
        super()._setup_noise()
        memory, noise = self.noise_correlation, vars(self).get("_acting_noise")
        self._acting_noise = noise or self._new_noise(memory, 1.0)
        self._acting_noise.resize(self.n_envs)
        self._acting_noise.memory, self._acting_noise.sigma = memory, math.sqrt(1 - memory**2)

    def _optimizers(self) -> dict[str, torch.optim.Optimizer]:
        return {
            "actor": self.actor.optimizer,
            "critic": self.critic.optimizer,
            "value_net": self.value_net.optimizer,
            "log_ent_coef": self.policy.ent_coef_optimizer,
        }

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        optimizers = [f"{name}.optimizer" for name in ("actor", "critic", "value_net")]
        return ["policy", *optimizers, "policy.ent_coef_optimizer"], []

    def _store_transition(self, replay_buffer: Any, *outcome: Any) -> None:
        super()._store_transition(replay_buffer, *outcome)
        rewards, dones = outcome[2:4]
        self.policy.reward_moments.update(rewards)
        if self.noise_correlation and dones.any():
            self._acting_noise.restart(dones)

    def _reward_scale(self) -> float:
        if not self.normalize_rewards:
            return 1.0
        moments = self.policy.reward_moments
        return 1 / (math.sqrt(moments.variance.item() + moments.mean.item() ** 2) or 1.0)

    def _act(self, masks: np.ndarray | None) -> np.ndarray:
        noise = self._acting_noise()
        if not self._actions.continuous:
            noise = scipy.special.ndtr(noise)
        fused: Any = self._backend.update
        if fused:
            return fused.act(self._last_obs, noise, masks)
        with torch.no_grad():
            legal = None if masks is None else torch.tensor(masks, device=self.device)
            distribution = self.actor(self._last_obs_tensor(), legal)
            draws = distribution.draw(torch.tensor(noise[:, None], device=self.device))
            return distribution.actions(draws)[:, 0].cpu().numpy()

    def _fill_noise(self, out: np.ndarray, per_state: int) -> np.ndarray:
        if self._actions.continuous:
            self._generator.standard_normal(out=out, dtype=np.float32)
            mirror(out.reshape(-1, per_state, self._actions.size))
            return out
        return self._generator.random(out=out, dtype=np.float32)

    def _draw(self, distribution: Any, size: int, per_state: int | str) -> tuple[Tensor, Tensor]:
        """Draws for each of `size` states, and the share that each has in the state's mean."""
        if isinstance(per_state, str):
            every = torch.arange(self._actions.n_choices, device=self.device)
            return every.expand(size, -1)[:, :, None], distribution.probabilities[:, 0].detach()
        noise = np.zeros((size, per_state, self._actions.size), np.float32)
        draws = distribution.draw(
            torch.tensor(self._fill_noise(noise, per_state), device=self.device)
        )
        return draws, torch.full((size, per_state), 1 / per_state, device=self.device)

    def _entropy_target(self) -> tuple[float, float]:
        """A constant, and a share of the highest entropy that the legal actions allow."""
        if not isinstance(self.target_entropy, str):
            return float(self.target_entropy), 0.0
        if self._actions.continuous:
            return -float(self._actions.size), 0.0
        return 0.0, _DISCRETE_ENTROPY_SHARE

    def _torch_update(self, batch: Batch) -> tuple[Tensor, Figures]:
        size, observations = len(batch.rewards), batch.observations
        with torch.no_grad():
            following = self.actor(batch.next_observations, batch.next_action_masks)
            draws, shares = self._draw(following, size, "all" if self.critic.by_action else 1)
            twins = torch.stack(
                self.critic_target(batch.next_observations, following.actions(draws))
            )
            next_values = twins.amin(dim=0) if self._actions.continuous else twins.mean(dim=0)
            targets = td_target(
                batch.rewards, batch.discounts, losses.expectation(next_values, shares)
            )
        values = self.critic(observations, batch.actions[:, None])
        loss, errors = critic_loss(values, targets, batch.weights, self.prioritized_replay == "lap")
        self._descend("critic", loss)
        figures = {"critic_loss": loss}

        distribution = self.actor(observations, batch.action_masks)
        draws, shares = self._draw(distribution, size, self.n_action_samples)
        with torch.no_grad():
            (advantages,) = self.critic(observations, distribution.actions(draws), count=1)
            expected = losses.expectation(advantages, shares)
        if self.baseline == "value":
            advantages = advantages - self._fit_baseline(observations, expected, figures)
        elif self.baseline == "mean":
            advantages = advantages - expected
        figures["advantage_std"] = losses.spread(advantages, shares)[1]
        if self.normalize_advantage:
            advantages = losses.standardize(advantages, shares)

        tuned = isinstance(self.ent_coef, str)
        ent_coef = self.log_ent_coef.detach().exp()[0] if tuned else loss.new_tensor(self.ent_coef)
        entropy = distribution.entropy(draws).mean()
        score_loss = losses.score_function_loss(distribution.log_prob(draws), advantages, shares)
        figures |= {
            "actor_loss": score_loss - ent_coef * entropy,
            "entropy": entropy,
            "ent_coef": ent_coef,
        }
        if self._actions.continuous:
            figures["std"] = distribution.log_std.exp().mean()
        self._descend("actor", figures["actor_loss"])
        if tuned:
            self._tune_ent_coef(distribution, entropy.detach())
        if self._n_updates % self.target_update_interval == 0:
            follow(self.critic, self.critic_target, self.tau)
        return errors, {f"train/{name}": value for name, value in figures.items()}

    def _fit_baseline(self, observations: Any, expected: Tensor, figures: Figures) -> Tensor:
        """Regress V on Q at the current actor's actions. Returns V as it was before the step."""
        predicted = self.value_net(observations)
        figures["value_loss"] = (predicted - expected).square().mean()
        self._descend("value_net", figures["value_loss"])
        figures["explained_variance"] = losses.explained_variance(predicted.detach(), expected)
        return predicted.detach()

    def _tune_ent_coef(self, distribution: Any, entropy: Tensor) -> None:
        target, share_of_max = self._entropy_target()
        if share_of_max:
            target = share_of_max * distribution.max_entropy().mean()
        self._descend("log_ent_coef", (self.log_ent_coef * (entropy - target)).sum())
        self.log_ent_coef.data.clamp_(losses.LOG_ENT_COEF_MIN, losses.LOG_ENT_COEF_MAX)

    @torch.no_grad()
    def analyze_actor(self, batch_size: int = 256, n_action_samples: int = 16) -> ActorAnalysis:
        """Draw actions at replayed states, and give their values and advantages.

        Values are in the rewards' own units, and not standardised. Training is not disturbed.
        """
        batch = batch_from(self, self.replay_buffer.sample(batch_size, env=self._vec_normalize_env))
        self.policy.set_training_mode(False)
        distribution = self.actor(batch.observations, batch.action_masks)
        random = torch.randn if self._actions.continuous else torch.rand
        shape = (batch_size, n_action_samples, self._actions.size)
        actions = distribution.actions(distribution.draw(random(shape, device=self.device)))
        (values,) = self.critic(batch.observations, actions, count=1)
        level = values.mean(dim=1, keepdim=True) if self.baseline == "mean" else 0
        if self.baseline == "value":
            level = self.value_net(batch.observations)
        in_env = self._actions.to_env(actions.flatten(0, 1).cpu().numpy())
        seen = batch.observations
        return ActorAnalysis(
            {k: v.cpu().numpy() for k, v in seen.items()}
            if isinstance(seen, dict)
            else seen.cpu().numpy(),
            in_env.reshape(*shape[:2], *self._actions.shape),
            values.cpu().numpy() / self._reward_scale(),
            (values - level).cpu().numpy() / self._reward_scale(),
        )
