"""Prioritized double DQN."""

import functools
import warnings
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import dqn
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import LinearSchedule
from torch import Tensor
from typing_extensions import Unpack

from sb3_extras._acting.exploration import epsilon_greedy
from sb3_extras._base.algorithm import ExtrasAlgorithm
from sb3_extras._base.constructor import POLICY_NAMES, constructor
from sb3_extras._base.options import (
    FLAG,
    SHARE,
    Option,
    SharedOptions,
    clip,
    count,
    left_open,
    number,
)
from sb3_extras._checks import Clip, Rate, is_library_code
from sb3_extras._glossary import documented
from sb3_extras._learning.batch import Batch
from sb3_extras._learning.batch_loader import Noise, Noises
from sb3_extras._learning.imitation import Shown, freedom_after, margin_loss
from sb3_extras._learning.losses import huber, weighted_mean
from sb3_extras._learning.steps import live
from sb3_extras._learning.updater import Metrics, Phase
from sb3_extras._networks.layers import submodule
from sb3_extras._networks.memory_state import with_other_actions
from sb3_extras._networks.policy import ExtrasPolicy
from sb3_extras._networks.reward_scale import value_unit, without_unit
from sb3_extras.per_dqn import policies
from sb3_extras.per_dqn._losses import best_legal, double_q_target, of_actions
from sb3_extras.per_dqn._networks import noisy_layers, noisy_values, with_noise
from sb3_extras.per_dqn._presets import LEARNING_STARTS, defaults, strong

_ZETA_EXPONENT, _LONGEST_HOLD = 2.0, 10_000  # Those of the ez-greedy paper.


class Options(SharedOptions, total=False):
    double_q: Annotated[bool, True, FLAG, "whether the online network picks the target's action."]
    ez_greedy: Annotated[
        bool, False, FLAG, "hold exploratory actions for a heavy-tailed time (Dabney 2020)."
    ]


@documented
class PERDQN(ExtrasAlgorithm):
    """DQN with prioritized replay, double Q-learning and action repeat.

    Its arguments begin with those of SB3's `DQN`, in the same order.
    """

    policy_aliases: ClassVar = {name: getattr(policies, name) for name in POLICY_NAMES}
    _stock_policies: ClassVar = {getattr(dqn, name): name for name in policy_aliases}
    _presets: ClassVar = {"strong": strong}
    _defaults = staticmethod(defaults)
    _usual_learning_starts = LEARNING_STARTS
    _file_name = "PERDQN"
    _action_spaces = (spaces.Discrete,)
    _losses = ("td_loss",)
    _clip_parts: ClassVar = {"q_net": "qf"}
    _aliases = ("q_net", "q_net_target")

    q_net: Any
    q_net_target: Any
    exploration_initial_eps: float
    exploration_rate = 0.0
    _n_calls = 0

    @constructor(
        Options,
        prioritized_replay={"default": True},
        max_grad_norm={"check": clip("qf")},
        max_grad_value={"check": clip("qf")},
        target_update_interval=Option(
            "env steps between moves of the target network. None is 200 times `tau`, and at least "
            "2 and the number of envs.",
            count(),
        ),
        tau={"help": "how far the target moves. None is 0.01, or 1 at an interval of your own."},
        **left_open(learning_rate="1e-3", train_freq="2"),
        exploration_fraction=Option("the share of the run over which epsilon falls.", number()),
        exploration_initial_eps=Option("the chance of a random action at the start.", SHARE),
        exploration_final_eps=Option("that chance from then on.", SHARE),
    )
    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: Rate | None = None,
        buffer_size: int = 1_000_000,
        learning_starts: int = LEARNING_STARTS,
        batch_size: int = 128,
        tau: float | None = None,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        target_update_interval: int | None = None,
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
        **options: Unpack[Options],
    ) -> None: ...

    def _check_arguments(self) -> None:
        super()._check_arguments()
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

    def _layers_noise(self, rows: int, *networks: torch.nn.Module) -> Noise | None:
        if not getattr(networks[0], "noisy", False):
            return None
        count = sum(layer.n_draws for layer in noisy_layers(*networks))
        return Noise.normal(self._generator, rows, count)

    def _act(self, observations: Any, masks: np.ndarray | None) -> np.ndarray:
        q_net = submodule(self.policy, "q_net")
        noise = self._layers_noise(self.n_envs, q_net)
        values = self._infer(q_net, noisy_values, observations, noise and noise.draw())
        chosen = np.asarray(self.explore(values, masks)).reshape(self.n_envs, 1)
        if masks is not None and not self._actions.allows(masks, chosen).all():
            raise ValueError("`explore` chose an action that the mask forbids")
        return chosen

    def _explores_by_itself(self) -> bool:
        return super()._explores_by_itself() or self._needs_own_acting() is not None

    def _needs_own_acting(self) -> str | None:
        in_use = {"ez_greedy": self.ez_greedy, "noisy": getattr(self.q_net, "noisy", False)}
        in_use["An overridden `explore`"] = not is_library_code(self.explore)
        return next((name for name, is_on in in_use.items() if is_on), None)

    def _further_choosers(self) -> list[Any]:
        q_net = submodule(self.policy, "q_net")
        return [q_net._predict] if hasattr(q_net, "_predict") else []

    def explore(self, q_values: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        """Choose each env's action, counted from 0. Override it for another exploration rule.

        Both arguments have shape (envs, actions). The default is epsilon-greedy in each env.

        :param q_values: a row for each env.
        :param action_masks: true for each legal action, or None if the env has no masks.
        """
        epsilon = self.exploration_rate
        chosen, self._exploring = epsilon_greedy(q_values, action_masks, epsilon, self._generator)
        if True in self._exploring and self._lookout.overrides.sample:
            envs = np.flatnonzero(self._exploring)
            masks = None if action_masks is None else action_masks[envs]
            chosen[envs] = self._sampled_by_space(len(envs), masks)[:, 0]
        return chosen

    def _hold_durations(self, at_random: bool) -> np.ndarray | int | None:
        if not self.ez_greedy:
            return super()._hold_durations(at_random)
        lengths = np.minimum(self._generator.zipf(_ZETA_EXPONENT, self.n_envs), _LONGEST_HOLD)
        return self.action_repeat * np.where(at_random or self._exploring, lengths, 1)

    def _on_step(self) -> None:
        if self._collector.has_ended_round(self._total_timesteps - self.num_timesteps):
            self._n_calls += 1
            if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
                self._update_target()
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _update_target(self) -> None:
        self._look_for_changes()
        burst, learner = self._lookout.findings.burst, self._learner
        follow = functools.partial(learner.polyak_update, self.q_net, self.q_net_target)
        learner.run_recorded(burst.rule if burst else self._rule(), "target", follow)

    def _rehearse_updates(self) -> None:
        super()._rehearse_updates()
        with self._learner.backend.rehearsal():
            self._update_target()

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

    def _branches(self) -> tuple[Any, ...]:
        return (self.double_q,)

    def _noises(self, batch_size: int) -> Noises:
        return self._layers_noise(1, self.q_net, self.q_net_target), None

    def _update(self, batch: Batch, phase: Phase) -> tuple[Tensor, Metrics]:
        with with_noise(noisy_layers(self.q_net, self.q_net_target), batch.noise):
            losses, td_errors = self.td_loss(batch)
            loss = weighted_mean(losses, batch.weights)
            metrics = {"loss": loss}
            if self._imitates(batch):
                metrics["bc_loss"] = live(self._bc_weight) * self._imitation_loss(batch, loss)
                loss = loss + metrics["bc_loss"]
        has_units = getattr(self.q_net, "n_atoms", 1) == 1  # A divergence has none.
        self._step("q_net", without_unit(loss, self.policy, 2 * has_units))
        return without_unit(td_errors, self.policy, has_units), metrics

    def td_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each transition's loss and TD error, as columns. Override it for another loss.

        The caller applies the importance weights, and takes new priorities from the errors.
        """
        if getattr(self.q_net, "n_atoms", 1) > 1:
            return self._categorical_loss(batch)
        targets = self._value_targets(batch)
        errors = self.q_net(batch.observations).gather(1, batch.actions) - targets
        return huber(errors, value_unit(self.policy)), errors

    @torch.no_grad()
    def _value_targets(self, batch: Batch) -> Tensor:
        next_target = self.q_net_target(batch.next_observations)
        chooser = self.q_net(batch.next_observations) if self.double_q else next_target
        return double_q_target(
            batch.rewards, batch.discounts, chooser, next_target, batch.next_action_masks
        )

    def _imitation_loss(self, batch: Batch, td_loss: Tensor) -> Tensor:
        """On expected values, whatever `td_loss` compares."""
        shown = Shown(batch, self._actions, live(lambda: freedom_after(self._n_updates)))
        values = self.q_net(batch.observations)
        errors = values.gather(1, batch.actions) - self._value_targets(batch)
        return margin_loss(values, shown, batch.action_masks, errors, td_loss)

    def _categorical_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        atoms = self.q_net.atoms
        with torch.no_grad():
            following = self.q_net_target.outputs(batch.next_observations).softmax(dim=2)
            chooser = self.q_net(batch.next_observations) if self.double_q else following @ atoms
            best = of_actions(following, best_legal(chooser, batch.next_action_masks))
            target = self._learner.atoms_target(batch, best, atoms)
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
            if self.memory:
                state = with_other_actions(state, self._actions.from_env(chosen.reshape(-1)))
        return chosen, state

    def _with_random_choices(
        self, chosen: np.ndarray, coins: list[float], masks: Any
    ) -> np.ndarray:
        actions, picks = self._actions, torch.rand(len(coins)).tolist()
        masks = None if masks is None else actions.read_masks(masks, len(coins))
        for row, coin in enumerate(coins):
            if coin < self.exploration_rate and self._lookout.overrides.sample:
                drawn = self._sampled_by_space(1, None if masks is None else masks[row, None])
                chosen.flat[row] = actions.to_env(drawn)[0]
            elif coin < self.exploration_rate:
                legal = range(actions.n_choices) if masks is None else np.flatnonzero(masks[row])
                chosen.flat[row] = actions.start[0] + legal[int(picks[row] * len(legal))]
        return chosen
