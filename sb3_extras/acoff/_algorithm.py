"""An off-policy actor-critic with a score-function actor and a baseline."""

import math
from typing import Any, ClassVar

import numpy as np
import scipy  # It imports `special`, which is slow, on first use.
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_extras._base.algorithm import explaining_keywords
from sb3_extras._base.presets import taking_presets
from sb3_extras._checks import (
    Clip,
    Rate,
    check_choice,
    check_number,
    number_after_auto,
    refuse_unused,
    whole_number,
)
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import Noise
from sb3_extras._networks.layers import submodule
from sb3_extras.acoff._analysis import ActorAnalysis as ActorAnalysis  # Pickles name it here.
from sb3_extras.acoff._analysis import Analysis
from sb3_extras.acoff._networks import drawn_actions, torch_noise
from sb3_extras.acoff._presets import strong
from sb3_extras.acoff.policies import CnnPolicy, MlpPolicy, MultiInputPolicy


@documented
class ACOff(Analysis):
    """An actor-critic for Box, Discrete, MultiDiscrete and MultiBinary actions, and any mix.

    Its arguments begin with those of SB3's `SAC`, in the same order.

    :param qf_learning_rate: the rate of the critics and the baseline. None follows the actor's.
    :param log_std_learning_rate: the rate of the log std's free part. None follows the actor's.
    :param baseline: "value" for a learned V, "mean" for the mean of a state's actions, or None.
    :param normalize_advantage: whether advantages are standardised over the batch.
    :param n_action_samples: actions drawn per replayed state, or "all" for Discrete.
    :param noise_correlation: the lag-1 correlation of the noise from which actions are drawn.
    :param saturation_penalty: keeps every legal choice likely enough to be tried, and to recover.
    :param action_noise: one of SB3's, added to Box actions while collecting.
    :param ent_coef: the entropy's weight: a number, or tuned from 0.1 ("auto") or as in "auto_0.5".
    :param target_update_interval: updates between moves of the critics' targets.
    :param target_entropy: what a tuned weight aims at. "auto" is -1 for each entry of a Box,
        plus half of the most that the choices allow.
    :param use_sde: SAC's gSDE, which is refused. `noise_correlation` takes its place.
    :param sde_sample_freq: likewise.
    :param use_sde_at_warmup: likewise.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    _presets: ClassVar = {"strong": strong}
    _file_name = "ACOff"
    _action_spaces = (
        *(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
        *(spaces.Dict, spaces.Tuple),
    )
    _clip_parts: ClassVar = {"actor": "pi", "critic": "qf", "value_net": "qf"}
    _aliases = ("actor", "critic", "critic_target", "value_net", "log_ent_coef")
    _usual_tau = 0.01

    @explaining_keywords
    @taking_presets
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: Rate = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 128,
        tau: float = _usual_tau,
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
        preset: str | None = None,
        backend: str = "auto",
        prioritized_replay: bool | str = False,
        priority_alpha: float | None = None,
        priority_beta: float | None = None,
        priority_eps: float | None = None,
        action_repeat: int = 1,
        random_steps: int | None = None,
        random_repeat: int | None = None,
        normalize_observations: bool | str = "auto",
        normalize_rewards: bool | str = "auto",
        max_grad_norm: Clip = None,
        max_grad_value: Clip = None,
        demonstration_share: float = 0.5,
        bc_coef: float = 1.0,
        learning_rate_decay: float = 0.0,
        replay_recency: float = 0.0,
        random_episodes: int = 0,
        qf_learning_rate: Rate | None = None,
        log_std_learning_rate: Rate | None = None,
        baseline: str | None = "value",
        normalize_advantage: bool = True,
        n_action_samples: int | str = 8,
        noise_correlation: float = 0.0,
        policy_delay: int = 1,
        cautious_actor: bool = False,
        target_networks: bool = True,
        saturation_penalty: float = 0.0,
    ) -> None:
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
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            use_sde_at_warmup=use_sde_at_warmup,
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
            max_grad_norm=max_grad_norm,
            max_grad_value=max_grad_value,
            demonstration_share=demonstration_share,
            bc_coef=bc_coef,
            learning_rate_decay=learning_rate_decay,
            replay_recency=replay_recency,
            random_episodes=random_episodes,
        )
        self.ent_coef = ent_coef
        self.target_update_interval = target_update_interval
        self.target_entropy = target_entropy
        self.qf_learning_rate = qf_learning_rate
        self.log_std_learning_rate = log_std_learning_rate
        self.baseline = baseline
        self.normalize_advantage = normalize_advantage
        self.n_action_samples = n_action_samples
        self.noise_correlation = noise_correlation
        self.policy_delay, self.cautious_actor = policy_delay, cautious_actor
        self.target_networks, self.saturation_penalty = target_networks, saturation_penalty
        if _init_setup_model:
            self._setup_new_model()

    def _usual_n_steps(self) -> int:
        # Longer returns carry so much of old actions that some runs settle on a poor swing-up.
        return 2 if isinstance(self.action_space, spaces.Box) else super()._usual_n_steps()

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.use_sde or self.use_sde_at_warmup or self.sde_sample_freq != -1:
            raise ValueError("ACOff has no gSDE. For smooth exploration, set noise_correlation.")
        if not issubclass(self.policy_class, MlpPolicy):
            raise ValueError("ACOff needs one of the policies in sb3_extras.acoff, or a subclass")
        check_choice("baseline", self.baseline, ("value", "mean", None))
        for name in ("normalize_advantage", "cautious_actor", "target_networks"):
            check_choice(name, getattr(self, name), (True, False))
        for name in ("target_update_interval", "policy_delay"):
            setattr(self, name, whole_number(name, getattr(self, name), 1))
        if self.n_action_samples != "all":
            self.n_action_samples = whole_number("n_action_samples", self.n_action_samples, 1)
            total = self.batch_size * self.n_action_samples
            whole_number("batch_size times n_action_samples", total, 1)
        elif not isinstance(self.action_space, spaces.Discrete):
            raise ValueError('n_action_samples="all" is possible for Discrete actions only')
        if self.baseline == "mean" and self.n_action_samples == 1:
            raise ValueError('baseline="mean" needs n_action_samples >= 2, or every advantage is 0')
        check_number("noise_correlation", self.noise_correlation, high=0.9999)
        check_number("saturation_penalty", self.saturation_penalty)
        if not self._actions.n_choices:
            refuse_unused(
                "a Box has no choices", saturation_penalty=self.saturation_penalty or None
            )
        if not self._actions.n_amounts:
            refuse_unused(
                "discrete actions have no std", log_std_learning_rate=self.log_std_learning_rate
            )
        self._initial_ent_coef()
        if self.target_entropy != "auto":
            check_number("target_entropy", self.target_entropy, -math.inf)
            if not isinstance(self.ent_coef, str):
                refuse_unused("ent_coef is fixed", target_entropy=self.target_entropy)
            if not self._actions.n_amounts:
                highest = float(np.log(self._actions.choices).sum())
                check_number("target_entropy", self.target_entropy, high=highest)

    def _initial_ent_coef(self) -> float:
        if not isinstance(self.ent_coef, str):
            check_number("ent_coef", self.ent_coef)
            return self.ent_coef or 1.0
        return number_after_auto("ent_coef", self.ent_coef, 0.1)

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
            "log_ent_coef": self.policy.ent_coef_optimizer,
            "value_net": self.value_net.optimizer,
        }

    @property
    def ent_coef_optimizer(self) -> torch.optim.Optimizer | None:
        """As in SAC, None if `ent_coef` is fixed."""
        return self.policy.ent_coef_optimizer if isinstance(self.ent_coef, str) else None

    @ent_coef_optimizer.setter
    def ent_coef_optimizer(self, optimizer: torch.optim.Optimizer | None) -> None:
        if optimizer is None:  # As in SAC, that ends the tuning.
            self.ent_coef = self.ent_coef_tensor.item()
        elif not isinstance(self.ent_coef, str):
            raise ValueError('ent_coef is fixed. Set it to "auto" before you give it an optimizer.')
        else:
            self.policy.ent_coef_optimizer = optimizer

    @property
    def ent_coef_tensor(self) -> torch.Tensor:
        """A copy of the entropy's weight. Assigning one fixes the weight."""
        return self._ent_coef()

    @ent_coef_tensor.setter
    def ent_coef_tensor(self, value: torch.Tensor | float) -> None:
        check_number("ent_coef_tensor", float(value))
        self.ent_coef = float(value)

    def get_parameters(self) -> dict[str, dict]:
        # SAC's scripts replace this tensor, and files hold the policy's.
        self.policy.log_ent_coef.data.copy_(self.log_ent_coef.data)
        return super().get_parameters()

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        optimizers = [f"{name}.optimizer" for name in ("actor", "critic", "value_net")]
        return ["policy", *optimizers, "policy.ent_coef_optimizer"], []

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: np.ndarray | dict[str, np.ndarray],
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        if self.noise_correlation and dones.any():
            self._acting_noise.restart(dones)

    def _act(self, observations: Any, masks: np.ndarray | None) -> np.ndarray:
        noise = self._acting_noise()
        if self._actions.discrete:
            noise = scipy.special.ndtr(noise)
        elif self._actions.mixed:
            for_choices = noise[:, self._actions.n_amounts :]
            scipy.special.ndtr(for_choices, out=for_choices)
        actor = submodule(self.policy, "actor")
        return self._infer(actor, drawn_actions, observations, noise, masks)

    _choose = staticmethod(drawn_actions)  # type: ignore[assignment]

    def _prediction_noise(self) -> np.ndarray:
        return torch_noise(self._actions, 1, 1).numpy()[0]

    def _inspect(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        values = self.critic.q1_forward(batch.observations, batch.actions)
        return values, self.actor(batch.observations, batch.action_masks).mode()

    def _needs_own_acting(self) -> str | None:
        return "noise_correlation" if self.noise_correlation else None

    def _draws(self, batch_size: int, per_state: int) -> np.ndarray:
        actions, generator = self._actions, self._generator
        if not actions.n_amounts:
            return generator.random((batch_size, per_state, actions.size), np.float32)
        # In opposite pairs, V's error cancels for the mean's gradient.
        shape, n_pairs = (batch_size, -(-per_state // 2)), per_state // 2
        noise = generator.standard_normal((*shape, actions.n_amounts), np.float32)
        if n_pairs:
            noise = np.concatenate([noise, -noise[:, :n_pairs]], axis=1)
        if not actions.n_choices:
            return noise
        # A pair makes the same choices, so that their worth cancels there too.
        uniform = generator.random((*shape, len(actions.choices)), np.float32)
        return np.concatenate([noise, np.hstack([uniform, uniform[:, :n_pairs]])], axis=2)

    def _draw_noise(self, batch_size: int) -> tuple[Noise, Noise]:
        per_state = self.n_action_samples
        for_target = None if self.critic.by_action else self._draws(batch_size, 1)
        return for_target, None if isinstance(per_state, str) else self._draws(
            batch_size, per_state
        )
