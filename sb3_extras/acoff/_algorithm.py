"""An off-policy actor-critic with a score-function actor and a baseline."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from torch import Tensor
from torch.nn import functional
from typing_extensions import Unpack

from sb3_extras._base.actor_critic import ActorCritic
from sb3_extras._base.constructor import POLICY_NAMES, constructor
from sb3_extras._checks import Rate, check_number, refuse_unused
from sb3_extras._generators import global_generators_seeded
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import Noises
from sb3_extras._learning.bootstrap import taken_and_next
from sb3_extras._learning.imitation import Shown, freedom_after
from sb3_extras._learning.losses import (
    categorical_losses,
    critic_losses,
    lowest_of,
    td_target,
)
from sb3_extras._learning.recall import for_reading
from sb3_extras._learning.steps import live
from sb3_extras._learning.updater import Metrics, Phase
from sb3_extras._networks.layers import locked, modes_kept, submodule
from sb3_extras._networks.reward_scale import value_unit, without_unit
from sb3_extras.acoff import _losses as losses
from sb3_extras.acoff import policies
from sb3_extras.acoff._analysis import ActorAnalysis, analyze, check_sizes
from sb3_extras.acoff._average import average_share
from sb3_extras.acoff._distributions import Distribution
from sb3_extras.acoff._imitation import imitation_loss
from sb3_extras.acoff._networks import drawn_actions
from sb3_extras.acoff._noise import for_acting, for_updates, torch_noise
from sb3_extras.acoff._options import STOCK_OPTIONS, Options, check_together, initial_ent_coef
from sb3_extras.acoff._presets import LEARNING_STARTS, RATE, TAU, defaults, strong

_ENTROPY_PER_AMOUNT, _DISCRETE_ENTROPY_SHARE = -0.5, 0.5
_PHASES = [[Phase.PLAIN, Phase.TARGET], [Phase.ACTOR, Phase.WHOLE]]


class _Evaluation(NamedTuple):
    """The first critic's view of the actions that the actor draws at a batch's states."""

    batch: Batch
    distribution: Distribution
    draws: Tensor
    shares: Tensor  # Each draw's share in its state's mean.
    expected: Tensor  # That mean of Q.
    baseline: Tensor
    advantages: Tensor  # These two are in the unit of the reward scale, or standardised.
    advantage_std: Tensor
    standardized: Tensor  # The advantages, over the whole batch.
    entropy: Tensor
    ent_coef: Tensor


@documented
class ACOff(ActorCritic):
    """An actor-critic for Box, Discrete, MultiDiscrete and MultiBinary actions, and any mix.

    Its arguments begin with those of SB3's `SAC`, in the same order.
    """

    policy_aliases: ClassVar = {name: getattr(policies, name) for name in POLICY_NAMES}
    _presets: ClassVar = {"strong": strong}
    _defaults = staticmethod(defaults)
    _usual_n_steps, _tapers_returns = 2, True
    _usual_rate = RATE
    _usual_learning_starts = LEARNING_STARTS
    _file_name = "ACOff"
    _action_spaces = (
        *(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
        *(spaces.Dict, spaces.Tuple),
    )
    _clip_parts: ClassVar = {"actor": "pi", "critic": "qf", "value_net": "qf"}
    _aliases = ("actor", "critic", "critic_target", "value_net", "log_ent_coef")
    _usual_tau = TAU

    log_ent_coef: Tensor
    ent_coef: Any
    _evaluation: _Evaluation | None = None  # Within an update, so that it is made only once.
    _n_analyses = 0

    @constructor(Options, **STOCK_OPTIONS)
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: Rate | None = None,
        buffer_size: int = 1_000_000,
        learning_starts: int | None = None,
        batch_size: int = 128,
        tau: float | None = None,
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
        **options: Unpack[Options],
    ) -> None: ...

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.use_sde or self.use_sde_at_warmup or self.sde_sample_freq != -1:
            raise ValueError("ACOff has no gSDE. For smooth exploration, set noise_correlation.")
        if not issubclass(self.policy_class, policies.MlpPolicy):
            raise ValueError("ACOff needs one of the policies in sb3_extras.acoff, or a subclass")
        check_together(self._settings.values, self.action_space)

    def _setup_model(self) -> None:
        super()._setup_model()
        if not self.policy.averaged:
            refuse_unused("the policy is not `averaged`", average_span=self.average_span or None)
        self.log_ent_coef.data.fill_(math.log(initial_ent_coef("ent_coef", self.ent_coef)))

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
        if self.noise_correlation and any(dones.tolist()):
            self._acting_noise.restart(dones)

    def _act(self, observations: Any, masks: np.ndarray | None) -> np.ndarray:
        noise = for_acting(self._acting_noise(), self._actions)
        actor = submodule(self.policy, "actor")
        return self._infer(actor, drawn_actions, observations, noise, masks)

    _choose = staticmethod(drawn_actions)  # type: ignore[assignment]

    def _prediction_noise(self) -> np.ndarray:
        return torch_noise(self._actions, 1, 1).numpy()[0]

    def _inspect(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        values = self.critic.q1_forward(batch.observations, batch.actions)
        return values, self.actor(batch.observations, batch.action_masks).mode()

    def _needs_own_acting(self) -> str | None:
        is_asked_for = self.noise_correlation not in (0, self._filled_in.get("noise_correlation"))
        return "noise_correlation" if is_asked_for else None

    def _baseline(self) -> str | None:
        if self.baseline != "auto":
            return self.baseline
        return "value" if self.n_action_samples == 1 else "mean"

    @locked
    def analyze_actor(self, batch_size: int = 256, n_action_samples: int = 16) -> ActorAnalysis:
        """Draw actions at replayed or demonstrated states, and give their values and advantages.

        Values are in the rewards' own units, and not standardised. Training is not disturbed.

        :param batch_size: how many states.
        :param n_action_samples: how many actions at each.
        """
        batch_size, n_action_samples = check_sizes(batch_size, n_action_samples)
        self._n_analyses += 1
        seeded = global_generators_seeded(self._generator, self._n_analyses)
        with modes_kept(self.policy.modules()), seeded:
            self._look_for_changes()
            loader, drawing = (
                self._learner.new_loader(),
                np.random.default_rng(np.random.randint(2**31)),
            )
            loader.draw(
                self.replay_buffer, batch_size, self._vec_normalize_env, self.gamma, drawing
            )
            batch = for_reading(loader.batch, self.policy)
            self.policy.set_training_mode(False)
            baseline = self.value_net if self._baseline() == "value" else self._baseline()
            return analyze(batch, n_action_samples, self.actor, self._actors_values, baseline)

    # The update

    def _noises(self, batch_size: int) -> Noises:
        noise = functools.partial(for_updates, self._generator, self._actions, batch_size)
        for_target, per_state = None if self.critic.by_action else noise(1), self.n_action_samples
        return for_target, None if isinstance(per_state, str) else noise(per_state)

    def _branches(self) -> tuple[Any, ...]:
        kinds = isinstance(self.ent_coef, str), isinstance(self.target_entropy, str)
        return *super()._branches(), kinds, self._baseline(), self._scaling()

    def _scaling(self) -> bool | str:
        """Of the advantages. A state with one action would keep only its sign."""
        wanted = self.normalize_advantage
        return bool(wanted) if self.n_action_samples == 1 else wanted

    def _phase(self, number: int) -> Phase:
        return _PHASES[number % self.policy_delay == 0][number % self.target_update_interval == 0]

    def _update(self, batch: Batch, phase: Phase) -> tuple[Tensor, Metrics]:
        td_errors, metrics = self._critic_step(batch)
        if Phase.ACTOR in phase:
            metrics |= self._actor_step(batch)
        if Phase.TARGET in phase:
            self._learner.polyak_update(self.critic, self.critic_target)
        return td_errors, metrics

    def _actor_step(self, batch: Batch) -> Metrics:
        """With the baseline's and the entropy weight's."""
        metrics: Metrics = {}
        evaluated = self._evaluation = self._evaluate_actions(batch)
        try:
            actor_loss = metrics["actor_loss"] = self.actor_loss(batch)
        finally:
            del self._evaluation
        if self._imitates(batch):
            metrics["bc_loss"] = live(self._bc_weight) * self._imitation_loss(evaluated)
            actor_loss = actor_loss + metrics["bc_loss"]
        metrics |= self._describe(evaluated)
        if self._baseline() == "value":
            metrics["value_loss"] = functional.mse_loss(evaluated.baseline, evaluated.expected)
            self._step("value_net", without_unit(metrics["value_loss"], self.policy, 2))
        self._step("actor", actor_loss)
        if self.policy.averaged:
            self._learner.polyak_update(self.actor, self.policy.actor_target, self._average_share)

        if isinstance(self.ent_coef, str):
            excess = evaluated.entropy.detach() - self._entropy_target(evaluated.distribution)
            self._step("log_ent_coef", (self.log_ent_coef * excess).sum() * live(self._trust))
            tuned = self.log_ent_coef.detach()
            tuned.clamp_(losses.LOG_ENT_COEF_MIN, losses.LOG_ENT_COEF_MAX)
            if self._imitates(batch):
                tuned.copy_(tuned.minimum(torch.ones_like(tuned) * live(self._most_log_ent_coef)))
        return metrics

    def _average_share(self) -> float:
        return average_share(self.tau, self._n_updates // self.policy_delay, self.average_span)

    def _most_log_ent_coef(self) -> float:
        """A narrow demonstrator would drive the weight up until it outpulls the imitation term.

        The model's own states have no such term, and there it would undo the policy.
        """
        return math.log(initial_ent_coef("ent_coef", self.ent_coef) / min(self._bc_weight(), 1))

    def td_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each transition's loss and TD error, as columns. Override it for another loss.

        The loss is summed over the critics, and the error is their largest. `batch.noise` gives
        the next action. With `output_per_action` it is None, and the target averages over all.
        """
        (actions, shares), atoms = self._next_actions(batch), self.critic.atoms
        critics, targets = (
            each if atoms is None else each.logits for each in (self.critic, self.critic_target)
        )
        taken, twins = taken_and_next(
            critics, targets if self.target_networks else None, batch, actions
        )
        if atoms is not None:
            target = self._categorical_target(batch, twins, shares)
            return categorical_losses([each[:, 0] for each in taken], target, atoms.values)
        values = self._scalar_target(batch, twins, shares)
        return critic_losses(taken, values, self._huber_from())

    @torch.no_grad()
    def _next_actions(self, batch: Batch) -> tuple[Tensor, Tensor]:
        following = self.actor(batch.next_observations, batch.next_action_masks)
        draws, shares = self._draw(following, batch.noise)
        return following.actions(draws), shares

    @torch.no_grad()
    def _value_targets(self, batch: Batch) -> Tensor:
        actions, shares = self._next_actions(batch)
        critic = self.critic_target if self.target_networks else self.critic
        return self._scalar_target(batch, critic(batch.next_observations, actions), shares)

    def _trust(self) -> float:
        """In the critics' slopes. Without any, the entropy bonus keeps the policy broad."""
        return float(not self._is_blind())

    def _combined(self, twins: Sequence[Tensor], lowest: Callable[[], Tensor]) -> Tensor:
        """The lowest guards against overrated amounts, but keeps the actor from new ones."""
        mean = sum(twins[1:], twins[0]) / len(twins)
        if len(twins) == 1 or not self._actions.n_continuous:
            return mean
        return mean + (lowest() - mean) * live(lambda: float(self._learner.outcomes.need_caution))

    def _combined_values(self, twins: Sequence[Tensor]) -> Tensor:
        return self._combined(twins, lambda: functools.reduce(torch.minimum, twins))

    def _scalar_target(self, batch: Batch, values: Sequence[Tensor], shares: Tensor) -> Tensor:
        next_values = losses.expectation(self._combined_values(values), shares)
        return td_target(batch.rewards, batch.discounts, next_values)

    def _categorical_target(self, batch: Batch, logits: Sequence[Tensor], shares: Tensor) -> Tensor:
        atoms = self.critic.atoms.values
        twins = [(shares[:, :, None] * each.softmax(dim=2)).sum(dim=1) for each in logits]
        following = self._combined(twins, lambda: lowest_of(twins, atoms))
        return self._learner.atoms_target(batch, following, atoms)

    def actor_loss(self, batch: Batch) -> Tensor:
        """The score-function loss, with the entropy bonus and any penalty. Override it to add more.

        `batch.actor_noise`, of shape (batch, n_action_samples, action size), gives the actions.
        """
        evaluated = self._evaluation
        if evaluated is None or evaluated.batch is not batch:
            evaluated = self._evaluate_actions(batch)
        log_probs = evaluated.distribution.log_prob(evaluated.draws)
        score_loss = losses.score_function_loss(log_probs, evaluated.advantages, evaluated.shares)
        loss = score_loss - evaluated.ent_coef * evaluated.entropy
        if not self.saturation_penalty:
            return loss
        distribution: Any = evaluated.distribution
        return loss + live(lambda: self.saturation_penalty) * distribution.saturation().mean()

    def _imitation_loss(self, evaluated: _Evaluation) -> Tensor:
        shown = Shown(evaluated.batch, self._actions, live(lambda: freedom_after(self._n_updates)))
        unit = 1.0 if self.normalize_advantage else evaluated.advantage_std
        steepness = losses.steepness(evaluated.standardized, evaluated.shares)
        return imitation_loss(evaluated.distribution, shown, steepness, unit)

    def _evaluate_actions(self, batch: Batch) -> _Evaluation:
        distribution = self.actor(batch.observations, batch.action_masks)
        draws, shares = self._draw(distribution, batch.actor_noise)
        with torch.no_grad():
            values = self._actors_values(batch, distribution.actions(draws))
            expected = losses.expectation(values, shares)
        baseline = self.value_net(batch.observations) if self._baseline() == "value" else expected
        advantages = values if self.baseline is None else values - baseline.detach()
        advantages = without_unit(advantages, self.policy)
        standardized, std = losses.standardize(advantages, shares)
        scaled = standardized if self._scaling() else advantages
        if self._scaling() == "state":
            scaled = losses.equalize_states(standardized, shares)
        return _Evaluation(
            *(batch, distribution, draws, shares, expected, baseline),
            advantages=scaled * live(self._trust),
            advantage_std=std,
            standardized=standardized,
            entropy=distribution.entropy(draws).mean(),
            ent_coef=self._ent_coef(),
        )

    def _actors_values(self, batch: Batch, actions: Tensor) -> Tensor:
        if self.cautious_actor:
            return self._combined_values(self.critic(batch.observations, actions))
        return self.critic.q1_forward(batch.observations, actions)

    def _draw(self, distribution: Any, noise: Tensor | None) -> tuple[Tensor, Tensor]:
        """Draws and their shares. Without noise, every Discrete action with its probability."""
        if noise is not None:
            shares = torch.full(noise.shape[:2], 1 / noise.shape[1], device=noise.device)
            return distribution.draw(noise), shares
        shares = distribution.probabilities[:, 0].detach()
        every = torch.arange(shares.shape[1], device=shares.device)
        return every.expand_as(shares)[:, :, None], shares

    def _describe(self, evaluated: _Evaluation) -> Metrics:
        metrics = {"entropy": evaluated.entropy, "ent_coef": evaluated.ent_coef}
        metrics["advantage_std"] = evaluated.advantage_std * value_unit(self.policy)
        if self._baseline() == "value":
            pair = (
                without_unit(x, self.policy)
                for x in (evaluated.baseline.detach(), evaluated.expected)
            )
            metrics["explained_variance"] = losses.explained_variance(*pair)
        if self._actions.n_continuous:
            metrics["std"] = evaluated.distribution.std.detach().mean()  # type: ignore[union-attr]
        return metrics

    def _ent_coef(self) -> Tensor:
        if isinstance(self.ent_coef, str):
            return self.log_ent_coef.detach().exp()[0]
        return torch.ones((), device=self.device) * live(lambda: self.ent_coef)

    def _entropy_target(self, distribution: Any) -> Tensor | float:
        if not isinstance(self.target_entropy, str):
            return live(lambda: self.target_entropy)
        of_amounts = _ENTROPY_PER_AMOUNT * self._actions.n_continuous
        if not self._actions.n_choices or self.saturation_penalty:  # That keeps choices in play.
            return of_amounts
        return of_amounts + _DISCRETE_ENTROPY_SHARE * distribution.max_entropy().mean()
