"""A model and a float64 oracle make the same updates, from the same rows and the same noise."""

import copy
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3
from sb3_extras._replay.stretches import StretchReader
from sb3_extras._spaces import ActionFormat
from tests.mixed_envs import NESTED, MaskedMixed, RandomMixed, leaves
from tests.oracles import acoff, dqn, memory, td3
from tests.oracles.learner import Learner
from tests.support import BOX, CLASSES, PLAIN_POLICY, At, Masked, Random, actions_for, small

BURSTS = (1, 3, 1, 2)  # Of odd sizes, so that a delay counted within a burst would show.
ORACLES = {PERDQN: dqn, DelayedTD3: td3, OUDDPG: td3, ACOff: acoff}

# The oracle reads its settings from here, and never from the model.
COMMON = {"learning_rate": 0.01, "tau": 0.2, "gamma": 0.9, "n_steps": 1, "batch_size": 16}
COMMON |= {"prioritized_replay": False, "priority_alpha": None, "normalize_observations": False}
COMMON |= {"max_grad_norm": None, "max_grad_value": None, "demonstration_share": 0, "bc_coef": 0.7}
COMMON |= {"normalize_rewards": True, "memory": False}
# The oracle learns from rewards in this unit. It is above theirs, and does not fall for critics
# that were changed by hand.
UNIT = 1.7
ARGUMENTS = {
    PERDQN: {"double_q": True, "target_update_interval": 1},
    DelayedTD3: {"policy_delay": 2, "target_policy_noise": 0.4, "target_noise_clip": 0.5},
    OUDDPG: {},
    ACOff: {"baseline": "value", "normalize_advantage": True, "n_action_samples": 4}
    | {"ent_coef": "auto", "target_entropy": "auto", "target_update_interval": 1}
    | {"policy_delay": 1, "cautious_actor": False, "target_networks": True}
    | {"saturation_penalty": 0},
}
UNSAID = {"qf_learning_rate": None, "log_std_learning_rate": None, "dueling": False}
UNSAID |= {"n_atoms": 1, "v_min": -10, "v_max": 10, "policy_delay": 1, "target_policy_noise": 0}
UNSAID |= {
    "unit_weights": False,
    "averaged": False,
    "saturation_penalty": 0,
    "cautious_actor": False,
    "smoothed_actor": False,
    "target_networks": True,
}
# With Adam's usual eps, a step magnifies the rounding error of a gradient near 0.
POLICY = {"net_arch": [16, 12], "activation_fn": nn.ReLU, "optimizer_kwargs": {"eps": 1e-4}}
ACTIVATIONS = {
    nn.ReLU: lambda x: torch.where(x > 0, x, 0),
    nn.Tanh: torch.tanh,
    nn.ELU: lambda x: torch.where(x > 0, x, x.exp() - 1),
}

ADAMW = {
    "activation_fn": nn.ELU,
    "optimizer_class": torch.optim.AdamW,
    "optimizer_kwargs": {"eps": 1e-4, "betas": (0.5, 0.9), "weight_decay": 0.3},
}
RAINBOW = {"dueling": True, "noisy": True, "n_atoms": 7, "v_min": -2, "v_max": 3}
ONE_OF_FOUR = spaces.Discrete(4, start=-1)
SEVERAL = spaces.MultiDiscrete([3, 2, 4], start=[-1, 0, 5])
SHOWN = {"demonstration_share": 0.375}
NORMED = {"batch_norm": True, "actor_layer_norm": True, "unit_weights": True, "averaged": True}
STRONG = {"policy": NORMED | {"n_atoms": 21}, "n_steps": 2, "cautious_actor": True}
NO_TARGETS = STRONG | {"target_networks": False}
BARRIER = {"saturation_penalty": 0.3, "masked": True}
FITTED = {"n_atoms": 21, "fit_atoms": True, "layer_norm": True, "unit_weights": True}
SHARED = {
    "plain": {},
    "raw": {"normalize_rewards": False, "prioritized_replay": "lap"},
    "priorities": {"prioritized_replay": True, "priority_alpha": 0.8, "n_steps": 3},
    "lap": {"prioritized_replay": "lap", "policy": {"activation_fn": nn.Tanh}},
    "clipping": {"max_grad_norm": 0.1, "max_grad_value": 0.03},
    "adamw": {"policy": ADAMW},
    "demonstrations": SHOWN | {"prioritized_replay": True, "n_steps": 3},
    "memory": SHOWN | {"memory": 8, "prioritized_replay": True, "n_steps": 3},
}
DEFAULT = NO_TARGETS | {"policy_delay": 3, "baseline": "mean", "normalize_advantage": "state"}
OWN = {
    PERDQN: {
        "single": {"double_q": False},
        "masks": {"masked": True, "actions": ONE_OF_FOUR},
        "single-masks": {"masked": True, "double_q": False},
        "dueling": {"policy": {"dueling": True}},
        "noisy": {"policy": {"noisy": True}},
        "categorical": {"policy": {"n_atoms": 11}, "double_q": False},
        "rainbow": {"policy": RAINBOW, "masked": True} | SHARED["priorities"],
        "fitted": {"policy": FITTED | {"dueling": True}},
        "rainbow-shown": {"policy": RAINBOW, "masked": True, "actions": ONE_OF_FOUR} | SHOWN,
    },
    DelayedTD3: {
        "delay": {"policy_delay": 3, "qf_learning_rate": 0.003, "target_noise_clip": 0.1},
        "layer-norm": {"policy": {"layer_norm": True, "n_critics": 3}},
        "strong": STRONG | {"saturation_penalty": 0.1},
        "strong-shown": NO_TARGETS | SHOWN | {"prioritized_replay": True, "smoothed_actor": True},
        "no-targets": {"policy": NORMED, "target_networks": False, "smoothed_actor": True},
        "three-categorical": {"policy": {"n_atoms": 9, "n_critics": 3}},
        "clipped-actor": {"max_grad_norm": {"pi": 0.01}, "max_grad_value": {"qf": 0.03}},
    },
    OUDDPG: {"clipped-critic": {"max_grad_norm": {"qf": 1.0}, "qf_learning_rate": 0.003}},
    ACOff: {
        "no-baseline": {"baseline": None, "normalize_advantage": False, "n_action_samples": 1},
        "mean-baseline": {"baseline": "mean", "ent_coef": 0.3, "n_action_samples": 3},
        "free-std": {"policy": {"state_dependent_std": False}, "log_std_learning_rate": 0.03},
        "clamped-std": {"policy": {"log_std_init": 1.9, "layer_norm": True, "n_critics": 1}},
        "intervals": {"target_update_interval": 3, "target_entropy": 3.0, "qf_learning_rate": 3e-3},
        "discrete": {"actions": ONE_OF_FOUR, "normalize_advantage": False},
        "discrete-masks": {"actions": ONE_OF_FOUR, "masked": True, "baseline": "mean"},
        "all": {"actions": ONE_OF_FOUR, "n_action_samples": "all", "ent_coef": 0.2},
        "all-masks": {"actions": ONE_OF_FOUR, "n_action_samples": "all", "masked": True},
        "several": {"actions": SEVERAL, "target_entropy": 0.5, "baseline": None},
        "several-masks": {"actions": SEVERAL, "masked": True},
        "binary": {"actions": spaces.MultiBinary(3)},
        "mixed": {"actions": NESTED},
        "mixed-masks": {"actions": NESTED, "masked": True, "n_action_samples": 3}
        | {"policy": {"state_dependent_std": False}},
        "only-choices": {"actions": spaces.Tuple([ONE_OF_FOUR, SEVERAL]), "masked": True},
        "mixed-shown": {"actions": NESTED, "masked": True, "normalize_advantage": False} | SHOWN,
        "all-shown": {"actions": ONE_OF_FOUR, "n_action_samples": "all", "masked": True} | SHOWN,
        "strong": STRONG | {"policy_delay": 2, "target_update_interval": 3, "baseline": "mean"},
        "no-targets": NO_TARGETS | {"policy_delay": 3, "baseline": "mean"},
        "no-targets-all": NO_TARGETS | {"actions": ONE_OF_FOUR, "n_action_samples": "all"},
        "no-targets-several": {"actions": SEVERAL, "policy": NORMED, "target_networks": False},
        "strong-all": STRONG | {"actions": ONE_OF_FOUR, "n_action_samples": "all", "masked": True},
        "strong-mixed": NO_TARGETS | SHOWN | {"actions": NESTED, "prioritized_replay": True},
        "barrier": BARRIER | {"actions": ONE_OF_FOUR, "n_action_samples": "all", "ent_coef": 0},
        "barrier-mixed": BARRIER | {"actions": NESTED},
        "memory-mixed": NO_TARGETS | {"memory": 8, "actions": NESTED, "masked": True},
        "default": DEFAULT,
        "default-endless": DEFAULT | {"may_end": False},
        "endless-scalar": {"may_end": False, "cautious_actor": True},
        "default-discrete": DEFAULT
        | {"actions": ONE_OF_FOUR, "masked": True, "saturation_penalty": 0.2}
        | {"policy": DEFAULT["policy"] | {"output_per_action": False}},
        "only-amounts": {"actions": spaces.Dict(a=BOX, b=BOX)},
    },
}


def choices_in(space):
    if isinstance(space, spaces.Box):
        return []
    if isinstance(space, spaces.MultiBinary):
        return [2] * space.n
    return [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.tolist()


def model_and_oracle(
    cls, backend, actions=None, masked=False, policy=None, may_end=True, **arguments
):
    actions, policy = actions or actions_for(cls), POLICY | (policy or {})
    policy = PLAIN_POLICY.get(cls, {}) | policy
    if cls is ACOff:
        policy.setdefault("output_per_action", isinstance(actions, spaces.Discrete))
    arguments = COMMON | {"replay_recency": 0} | ARGUMENTS[cls] | arguments
    kinds = (RandomMixed, MaskedMixed) if actions.shape is None else (Random, Masked)
    env = kinds[masked](actions, spaces.Box(-2, 2, (3,)))
    env.may_end = may_end
    model = small(cls, env, None, policy, backend=backend, learning_starts=1000, **arguments)
    model.learn(100, At(50, lambda model: False))
    if arguments["demonstration_share"]:
        other = small(cls, env, seed=1, learning_starts=1000).learn(30)
        model.load_demonstrations(other.replay_buffer)
    with torch.no_grad():  # So that no target equals its network, and no LayerNorm is neutral.
        for parameter in model.policy.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        model.policy._note_own_step()
    settings = SimpleNamespace(
        **UNSAID | {"n_critics": 1 if cls is OUDDPG else 2} | arguments | policy,
        activation=ACTIVATIONS[policy["activation_fn"]],
        adam_options=policy["optimizer_kwargs"],
        n_stored=(30, 50),  # Demonstrations, and its own transitions.
        beta=0.7,  # Half of the way from 0.4 to 1.
        choices=[n for part in leaves(actions) for n in choices_in(part)],
        n_continuous=sum(part.low.size for part in leaves(actions) if isinstance(part, spaces.Box)),
        one_choice=policy.get("output_per_action"),
        has_seen_end=False,
    )
    if settings.memory:
        settings.turns = model.policy.memory.turns.double()
    ends = settings.v_min, settings.v_max
    if hasattr(model.policy, "atoms"):  # They cover every stored return, so they stay.
        ends = -11, 25
        model.policy.atoms.values[:] = torch.linspace(*ends, settings.n_atoms)
    settings.unit = UNIT if arguments["normalize_rewards"] else 1
    model.policy.reward_scale.unit.fill_(settings.unit)
    settings.atoms = torch.linspace(*ends, settings.n_atoms, dtype=torch.float64) / settings.unit
    priorities = model.replay_buffer.priorities if settings.prioritized_replay else None
    return model, Learner(weights_of(model.policy), priorities, settings)


def weights_of(policy):
    """With the batch norms' statistics."""
    statistics = {
        name: values
        for name, values in policy.named_buffers()
        if name.startswith(("critic", "memory")) and name.endswith((".mean", ".variance"))
    }
    return dict(policy.named_parameters()) | statistics


def sample(settings, buffer, size, generator, places):
    """With a memory, the model's way picks the transitions. They are noted in `places`."""
    if not settings.memory:
        return buffer.sample(size, generator=generator)
    reader = StretchReader(buffer, size, None, ActionFormat(buffer.action_space), settings.memory)
    reader.read(generator)
    indices = reader.windows.indices
    places += [(buffer, *ends) for ends in zip(indices, reader.windows.last, strict=True)]
    return buffer._get_samples(indices)


def draw_rows(settings, buffer, demonstrations, generator):
    """Demonstrations come first. `indices` are those of the other rows."""
    shown, samples = int(settings.demonstration_share * settings.batch_size), []
    places = []
    if shown:
        demonstrations.n_steps, demonstrations.gamma = settings.n_steps, settings.gamma
        samples.append(sample(settings, demonstrations, shown, generator, places))
    samples.append(sample(settings, buffer, settings.batch_size - shown, generator, places))

    def joined(name):
        parts = [getattr(each, name) for each in samples]
        return None if parts[0] is None else torch.cat(parts)

    return SimpleNamespace(
        states=joined("observations").double(),
        actions=joined("actions").double() - torch.tensor(getattr(buffer.action_space, "start", 0)),
        rewards=joined("rewards").double()[:, 0] / settings.unit,
        discounts=((1 - joined("dones")) * joined("discounts")).double()[:, 0],
        next_states=joined("next_observations").double(),
        masks=joined("action_masks"),
        next_masks=joined("next_action_masks"),
        indices=samples[-1].indices,
        shown=shown,
        places=places,
    )


def power_of_unit(oracle, settings, name):
    """What is logged is in the rewards' own units."""
    of_td_loss = 2 if settings.n_atoms == 1 else 0
    of_imitation = {dqn: of_td_loss, td3: 1, acoff: 0}[oracle]
    powers = {"loss": of_td_loss, "critic_loss": of_td_loss, "value_loss": 2, "advantage_std": 1}
    return (powers | {"actor_loss": int(oracle is td3), "bc_loss": of_imitation}).get(name, 0)


def run_oracle(oracle, learner, buffer, demonstrations, generator, n_updates):
    """Returns the means of what the updates log."""
    history = defaultdict(list)
    for _ in range(n_updates):
        rows = draw_rows(learner.settings, buffer, demonstrations, generator)
        learner.n_updates += 1
        rows = memory.recall(learner, rows) if learner.settings.memory else rows
        errors, logged = oracle.update(learner, rows, generator)
        if learner.priorities is not None:
            learner.prioritize(rows.indices, errors[rows.shown :])
            buffer.update_priorities(rows.indices, errors[rows.shown :])
        for name, value in logged.items():
            unit = learner.settings.unit ** power_of_unit(oracle, learner.settings, name)
            history[f"train/{name}"].append(value.item() * unit)
    return {name: np.mean(values) for name, values in history.items()}


def adam_state(policy):
    holders = [vars(module).values() for module in policy.modules()]
    optimizers = [
        each for held in holders for each in held if isinstance(each, torch.optim.Optimizer)
    ]
    names = {parameter: name for name, parameter in policy.named_parameters()}
    return {
        names[parameter]: (int(state["step"]), state["exp_avg"], state["exp_avg_sq"])
        for optimizer in optimizers
        for parameter, state in optimizer.state.items()
        if state and state["step"]
    }


def assert_near(actual, expected, name, floor=1e-12):
    """Within a share of the tensor's largest entry, which is how float32 rounds a sum."""
    error, size = (actual.double() - expected).abs().max(), expected.abs().max()
    assert error <= 2e-4 * size + floor, f"{name} is off by {error:.2g} of {size:.2g}"


@pytest.mark.parametrize(
    ("cls", "case"),
    [
        pytest.param(cls, case, id=f"{cls.__name__}-{name}")
        for cls in CLASSES
        for name, case in (SHARED | OWN[cls]).items()
    ],
)
def test_updates_match_the_oracle(cls, case, backend):
    model, learner = model_and_oracle(cls, backend, **case)
    buffer, generator = copy.deepcopy((model.replay_buffer, model._generator))
    demonstrations = copy.deepcopy(model.stored_demonstrations())
    for n_updates in BURSTS:
        expected = run_oracle(ORACLES[cls], learner, buffer, demonstrations, generator, n_updates)
        model.train(n_updates)
        logged = {name: model.logger.name_to_value.get(name) for name in expected}
        assert logged == pytest.approx(expected, rel=2e-4, abs=2e-5)
        if cls is PERDQN:  # As in SB3, its target follows the env's steps and not the updates.
            model._on_step()
            learner.polyak("q_net")

    for name, parameter in weights_of(model.policy).items():
        assert_near(parameter, learner.weights[name], name, floor=1e-8)  # A lone bias may pass 0.
    actual = adam_state(model.policy)
    assert actual.keys() == learner.adam.keys()
    for name, (step, first, second) in learner.adam.items():
        assert actual[name][0] == step, name
        assert_near(actual[name][1], first, f"The first moment of {name}")
        assert_near(actual[name][2], second, f"The second moment of {name}")
    if learner.priorities is not None:
        assert_near(torch.tensor(model.replay_buffer.priorities), learner.priorities, "A priority")
    assert model._generator.random() == generator.random()
