import copy
import inspect
import subprocess
import sys

import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3
from tests.support import BOX, CLASSES, DISCRETE, At, Random, each_class, small


@pytest.mark.parametrize(
    ("cls", "peer"),
    [(ACOff, sb3.SAC), (PERDQN, sb3.DQN), (DelayedTD3, sb3.TD3), (OUDDPG, sb3.DDPG)],
)
def test_positional_arguments_are_the_stock_peer_s(cls, peer):
    ours = inspect.signature(cls).parameters.values()
    assert [p.name for p in ours if p.kind is not p.KEYWORD_ONLY] == [
        *inspect.signature(peer).parameters
    ]
    assert issubclass(cls, OffPolicyAlgorithm)


@pytest.mark.parametrize(
    ("cls", "env", "advice"),
    [
        (PERDQN, Random(BOX), "ACOff, DelayedTD3 or OUDDPG"),
        (DelayedTD3, Random(DISCRETE), "PERDQN or ACOff"),
        (OUDDPG, Random(spaces.MultiBinary(2)), "Use ACOff"),
        (ACOff, Random(spaces.Box(0, np.inf, (1,), np.int64)), "finite"),
        (ACOff, Random(spaces.Box(0, 2**60, (1,), np.int64)), "bound of an integer action"),
        (ACOff, Random(spaces.Box(0, 1, (0,))), "no entry"),
        (ACOff, Random(spaces.Text(3)), "Flatten"),
        (ACOff, Random(spaces.Box(-np.inf, 1)), "finite"),
        (PERDQN, Random(spaces.Discrete(10**9)), "choices in the action space"),
        (ACOff, Random(spaces.MultiDiscrete([2**62] * 4)), "choices in the action space"),
        (PERDQN, Random(observations=spaces.Discrete(10**9)), "choices in the observation"),
        (PERDQN, Random(observations=spaces.Text(3)), "TransformObservation"),
    ],
)
def test_unsupported_spaces(cls, env, advice):
    with pytest.raises(AssertionError, match=advice):
        small(cls, env)


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        *[
            (DelayedTD3, {name: value})
            for name, value in {
                "backend": "jax",
                "gamma": 1.5,
                "tau": float("nan"),
                "batch_size": 0,
                "n_steps": 1.5,
                "train_freq": 0,
                "action_repeat": 0,
                "random_steps": -1,
                "learning_rate": -1,
                "qf_learning_rate": "fast",
                "max_grad_norm": {"actor": 1},
                "max_grad_value": 0,
                "prioritized_replay": "yes",
                "priority_alpha": 0.5,
                "action_noise": "ou",
                "policy_delay": 0,
                "demonstration_share": 1.5,
                "bc_coef": -1,
                "learning_rate_decay": -1,
                "replay_recency": -1,
                "random_episodes": 0.5,
            }.items()
        ],
        (DelayedTD3, {"priority_beta": 0.5, "prioritized_replay": "lap"}),
        (DelayedTD3, {"n_steps": 2, "replay_buffer_class": ReplayBuffer}),
        (DelayedTD3, {"random_episodes": 2, "random_steps": 5}),
        (PERDQN, {"max_grad_norm": {"pi": 1}}),
        (PERDQN, {"exploration_final_eps": 2}),
        (PERDQN, {"normalize_observations": True, "env": Random(observations=DISCRETE)}),
        (OUDDPG, {"noise_floor": 2}),
        (OUDDPG, {"noise_scale": 2, "action_noise": None}),
        (ACOff, {"baseline": "median"}),
        (ACOff, {"n_action_samples": 1, "baseline": "mean"}),
        (ACOff, {"n_action_samples": "all"}),
        (ACOff, {"ent_coef": "auto_x"}),
        (ACOff, {"target_entropy": -1, "ent_coef": 0.1}),
        (ACOff, {"target_entropy": 5, "env": Random()}),
        (ACOff, {"log_std_learning_rate": 1e-3, "env": Random()}),
        (ACOff, {"action_noise": NormalActionNoise(0, 1), "env": Random()}),
    ],
)
def test_an_impossible_argument_is_named_at_construction(cls, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        small(cls, **options)


@each_class
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("batch_size", 10**9),
        ("action_repeat", 10**30),
        ("gradient_steps", 10**30),
        ("buffer_size", 1e30),
        ("n_steps", 10**30),
        ("stats_window_size", 10**30),
        ("gamma", 10**400),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_huge_value_is_refused_by_name(cls, name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*at most"):
        small(cls, **{name: value})


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        *[(cls, {"net_arch": [10**6] * 2}) for cls in CLASSES],
        (ACOff, {"net_arch": {"pi": [8], "qf": [2**16] * 2}}),
        (ACOff, {"net_arch": [8] * 10**4}),
        (ACOff, {"net_arch": 64}),
        (ACOff, {"n_critics": 10**9}),
        (DelayedTD3, {"n_critics": 1000, "net_arch": [8192] * 2}),
        (PERDQN, {"n_atoms": 10**9}),
        (PERDQN, {"net_arch": {"pi": [8], "qf": [8]}}),
    ],
)
def test_impossible_networks_are_refused_by_name(cls, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        small(cls, policy_kwargs=options)


@pytest.mark.parametrize("nest", [lambda x: [x], lambda x: (x,), lambda x: {"pi": x, "qf": [8]}])
@pytest.mark.parametrize("depth", [3, 5000])
def test_a_nested_net_arch_is_refused_by_name(nest, depth):
    net_arch = [8]
    for _ in range(depth):
        net_arch = nest(net_arch)
    with pytest.raises(ValueError, match="net_arch"):
        small(ACOff, policy_kwargs={"net_arch": net_arch})


def test_the_limits_hold_for_a_user_s_policy_and_on_load(tmp_path):
    class Own(sb3.dqn.MlpPolicy):
        pass

    with pytest.raises(ValueError, match="net_arch"):
        small(PERDQN, policy=Own, policy_kwargs={"net_arch": [10**6] * 2})
    small(PERDQN).save(tmp_path / "model")
    with pytest.raises(ValueError, match="batch_size"):
        PERDQN.load(tmp_path / "model", batch_size=10**9)


def test_a_width_may_be_spelt_as_a_float():
    assert small(PERDQN, policy_kwargs={"net_arch": [1e1]}).q_net.q_net[0].out_features == 10


@pytest.mark.parametrize(
    ("cls", "name", "advice"),
    [
        *[(cls, "net_arch", "belongs in policy_kwargs") for cls in CLASSES],
        (PERDQN, "dueling", "belongs in policy_kwargs"),
        (ACOff, "features_extractor_class", "belongs in policy_kwargs"),
        (OUDDPG, "n_sampled_goal", "belongs in replay_buffer_kwargs"),
        (PERDQN, "lr_schedule", "unexpected keyword"),
        (DelayedTD3, "dueling", "unexpected keyword"),
    ],
)
def test_a_misplaced_keyword_is_told_where_it_belongs(cls, name, advice):
    with pytest.raises(TypeError, match=advice):
        small(cls, **{name: True})


def test_the_model_s_keyword_in_policy_kwargs_is_sent_back():
    with pytest.raises(TypeError, match="Pass double_q to PERDQN, not in policy_kwargs"):
        small(PERDQN, policy_kwargs={"double_q": False})


@each_class
def test_the_caller_s_dicts_are_left_alone(cls):
    options = {
        "policy_kwargs": {"net_arch": [8], "optimizer_kwargs": {}, "features_extractor_kwargs": {}},
        "replay_buffer_kwargs": {},
    }
    before = copy.deepcopy(options)
    cls("MlpPolicy", small(cls).env, n_steps=2, **options)
    assert options == before


def test_import_loads_no_optional_package():
    program = "import sys, sb3_extras; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "sb3_extras.acoff" in loaded
    assert not {"rl_zoo3", "matplotlib", "distributed", "onnx", "optuna", "seaborn"} & set(loaded)


def test_a_wrong_size_is_also_named_when_it_comes_later():
    model = small(DelayedTD3).learn(12)
    with pytest.raises(ValueError, match="batch_size must be at most"):
        model.train(1, 10**12)
    model.action_noise = None
    with pytest.raises(ValueError, match="action_noise gives 3 values, but an action has 2"):
        model.learn(
            20, At(12, lambda m: setattr(m, "action_noise", NormalActionNoise(np.zeros(3), 1)))
        )
