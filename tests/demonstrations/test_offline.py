"""`evaluate_offline`, against returns that are known."""

import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from scipy.stats import spearmanr
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras import PERDQN, ACOff, DelayedTD3, OfflineEstimate, evaluate_offline, read_log
from sb3_extras._generators import global_generators
from sb3_extras._learning import behavior, regression
from sb3_extras._offline import dynamics
from sb3_extras._offline.episodes import episodes_of
from sb3_extras._offline.surrogate import Surrogate
from scripts.logs.plants import PLANTS, record, with_noise
from scripts.logs.tasks import TASKS, as_model
from tests.mixed_envs import NESTED, MaskedMixed
from tests.support import (
    BOX,
    Masked,
    Random,
    actions_for,
    assert_identical,
    each_class,
    logged,
    small,
)

TANK = PLANTS["Tank"]


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(dynamics, "_STEPS", 600)
    monkeypatch.setattr(behavior, "_STEPS", 600)


@pytest.fixture
def carelessly(monkeypatch):
    """For tests of what is passed where."""
    monkeypatch.setattr(regression, "_FEWEST_STEPS", 1)
    monkeypatch.setattr(regression, "_MOST_EPOCHS", 1)
    monkeypatch.setattr("sb3_extras._offline.evaluation.N_MEMBERS", 2)
    monkeypatch.setattr("sb3_extras._offline.surrogate.N_MEMBERS", 2)


def tank_log(noise):
    policy = with_noise(TANK.controller(*TANK.weak), TANK.action_space, noise, seed=0)
    return read_log(record(TANK, policy, 4000, seed=0), action_space=TANK.action_space)


def test_a_noisy_log_ranks_the_policies_near_it_and_marks_the_others():
    log, policies = tank_log(0.1), [TANK.controller(gain, 25 + 5 * gain, 0) for gain in (0, 1, 1.5)]
    policies.append(TANK.controller(0.8, 12, 0))
    found = [evaluate_offline(as_model(each, TANK), log) for each in policies]
    truths = [TASKS["Tank"].true_return(each, 0.99, seed=0) for each in policies]
    assert spearmanr([each.estimate for each in found], truths).statistic == 1
    for each, truth in zip(found, truths, strict=True):
        assert each.interval[0] < truth < each.interval[1] < each.interval[0] + abs(truth)
    assert found[1].is_supported and found[3].is_supported
    assert evaluate_offline(as_model(TANK.controller(0, 95, 0), TANK), log).unsupported_share > 0.9


def test_a_log_without_noise_supports_only_its_own_controller():
    log = tank_log(0)
    clone = evaluate_offline(as_model(TANK.controller(*TANK.weak), TANK), log)
    returns = [each["rewards"][:, 0] @ 0.99 ** np.arange(100) for each in log.content]
    assert clone.logged == pytest.approx(np.mean(returns))
    assert clone.estimate == pytest.approx(clone.logged, rel=0.02) and clone.is_supported
    assert not evaluate_offline(as_model(TANK.controller(0.8, 18, 0), TANK), log).is_supported


def test_a_disturbance_is_not_learned_by_heart(monkeypatch):
    monkeypatch.setattr(dynamics, "_STEPS", 2000)
    plant = PLANTS["Blender"]
    policy = with_noise(plant.controller(*plant.weak), plant.action_space, 0.1, seed=0)
    model = small(ACOff, type(plant)()).load_demonstrations(record(plant, policy, 2500, seed=0))
    fitted = Surrogate(model.stored_demonstrations(), uses_masks=False)
    fitted.dynamics.add_member()
    rows = np.arange(2500)
    states, actions = fitted.features.states(rows), fitted.behavior.taken(rows)
    inputs = states, fitted.dynamics.pasts(rows), actions, np.random.default_rng(0)
    draws = np.array([fitted.dynamics.step(*inputs).states[:, 3] for _ in range(100)])
    # The draw returns to 350 by a twentieth, with noise of 12.
    misses = draws.mean(axis=0) - (0.95 * states[:, 3] + 0.05 * 350)
    assert misses.std() < 3 and draws.std(axis=0).mean() == pytest.approx(12, rel=0.1)


def test_a_corridor_with_discrete_states_and_an_end():
    """Each step costs 1, and the third to the right pays 10 and ends it."""
    random, episodes = np.random.default_rng(0), []
    for _ in range(150):
        places, actions = [5], []
        while places[-1] < 8 and len(actions) < 10:
            actions.append(int(random.random() < 0.6))
            places.append(max(places[-1] + 2 * actions[-1] - 1, 5))
        ends = np.array(places[1:]) == 8
        fields = {"observations": places, "actions": actions, "terminations": ends}
        episodes.append(fields | {"rewards": np.where(ends, 10, -1)})
    env = SimpleNamespace(observation_space=spaces.Discrete(4, start=5))
    env.action_space = spaces.Discrete(2)
    right = evaluate_offline(as_model(np.ones_like, env, gamma=0.9), episodes)
    assert right.estimate == pytest.approx(-1 - 0.9 + 8.1, abs=0.6) and right.is_supported
    assert "probably better" in str(right)


def episodes_in(lengths, terminated, gamma):
    data = [
        {"observations": np.arange(n + 1.0), "actions": np.zeros(n), "rewards": np.ones(n)}
        | {"terminations": (np.arange(n) == n - 1) & (i in terminated)}
        for i, n in enumerate(lengths)
    ]
    found = episodes_of(small(ACOff, read_log(data)).stored_demonstrations(), gamma)
    return [each.tolist() for each in found]


def test_how_far_a_policy_is_followed():
    starts, _, limits, returns = episodes_in([2, 6, 3], terminated=[0], gamma=1)
    assert (starts, limits, returns) == ([0, 2, 8], [6, 6, 3], [2, 6, 3])
    assert episodes_in([2, 3], terminated=[0, 1], gamma=0.5)[2] == [7, 7]  # 0.5 ** 7 < 0.01
    starts, _, limits, returns = episodes_in([15], terminated=[], gamma=0.5)
    assert (starts, limits, returns) == ([0, 2, 4, 6, 8], [7] * 5, [2 - 0.5**6] * 5)


@each_class
def test_a_model_goes_on_as_if_it_had_not_been_judged(cls, carelessly, capsys):
    data = logged(Random(actions_for(cls)), 40)
    model, other = (small(cls).load_demonstrations(data).pretrain(3) for _ in range(2))
    generators = global_generators()
    found = evaluate_offline(model, data, progress_bar=True)
    assert "100%" in capsys.readouterr().err
    np.testing.assert_equal(global_generators()[1], generators[1])
    assert global_generators()[2].equal(generators[2])
    assert math.isfinite(found.estimate) and len(str(found).splitlines()) == 4
    assert_identical(model.pretrain(3), other.pretrain(3))


@pytest.mark.parametrize(
    ("cls", "env", "options"),
    [
        (PERDQN, Masked(), {"memory": 4}),
        (ACOff, MaskedMixed(NESTED), {}),
        (DelayedTD3, Random(BOX, spaces.Dict(a=BOX, b=spaces.MultiDiscrete([2, 3]))), {}),
    ],
)
def test_masks_a_memory_and_other_spaces(cls, env, options, carelessly, monkeypatch):
    model, calls = small(cls, env, learning_starts=99, **options).learn(40), []
    predict = model.predict
    monkeypatch.setattr(model, "predict", lambda *a, **k: calls.append((a, k)) or predict(*a, **k))
    found = evaluate_offline(model, model.replay_buffer)
    assert math.isfinite(found.estimate)
    assert all(("action_masks" in k) == (cls is not DelayedTD3) for _, k in calls)
    assert calls[0][0][1] is None and (calls[1][0][1] is not None) == bool(options)


def test_a_stock_model_sees_the_log_through_its_vec_normalize(carelessly, monkeypatch):
    data, env = logged(Random(BOX), 40), VecNormalize(make_vec_env(lambda: Random(BOX)))
    env.obs_rms.mean[:] = 1000
    model = sb3.TD3("MlpPolicy", env, buffer_size=1, policy_kwargs={"net_arch": [4]})
    predict, seen = model.predict, []
    monkeypatch.setattr(model, "predict", lambda x, *a, **k: seen.append(x) or predict(x, *a, **k))
    evaluate_offline(model, data)
    assert (np.concatenate(seen) == -10).all() and (env.obs_rms.mean == 1000).all()


@pytest.mark.parametrize("actions", [["valve"], ["valve", "pump"]])
def test_a_second_log_may_have_a_wider_range_of_actions(actions, carelessly):
    def log_of(highest):
        table = {"level": np.arange(30.0), "valve": np.linspace(0, highest, 30)}
        table["pump"] = ["on", "off"] * 15
        return read_log(table, observations="level", actions=actions, reward="level")

    valve = evaluate_offline(small(ACOff, log_of(10)), log_of(29)).actions[0]
    np.testing.assert_allclose(valve.logged, np.arange(29), atol=1e-4)
    assert valve.chosen.max() <= 10


def test_what_is_refused():
    data = logged(Random(BOX, length=20, may_end=False), 40)
    with pytest.raises(TypeError, match="a model and then a log"):
        evaluate_offline(data, small(ACOff))
    with pytest.raises(ValueError, match="time order"):
        evaluate_offline(small(ACOff, Random(BOX)), {k: v[::-1] for k, v in data.items()})
    frames = Random(BOX, spaces.Box(0, 255, (3, 8, 8), np.uint8))
    with pytest.raises(ValueError, match="images"):
        evaluate_offline(as_model(None, frames), data)


def test_the_drawing_has_the_columns_names_as_text_and_their_units(carelessly, tmp_path):
    name, steps = r"$\nosuch$ valve", np.arange(40)
    table = {"level": steps / 7, name: 50.0 + steps, "pump": np.where(steps % 2, "on", "$off_$")}
    log = read_log(
        pd.DataFrame(table), observations="level", actions=["pump", name], reward="level"
    )
    model = small(ACOff, log)
    pump, _, valve, _ = evaluate_offline(model, log).plot(tmp_path / "actions.png").axes
    assert (tmp_path / "actions.png").stat().st_size and valve.get_ylabel() == name
    assert [each.get_text() for each in pump.get_yticklabels()] == ["$off_$", "on"]
    chosen = model.predict(steps[:-1, None] / 7, deterministic=True)[0]
    expected = 50 + steps[:-1], [each[name] for each in chosen]
    np.testing.assert_allclose([line.get_ydata() for line in valve.lines], expected, rtol=1e-4)


def test_the_text():
    assert str(OfflineEstimate(-1234.5, (-1400, -1069), -1100, 0.034, 0.99)) == (
        "Estimated return: -1,234 (95% interval -1,400 to -1,069)\n"
        "Logged return:    -1,100 (both discounted by 0.99)\n"
        "Outside the log:  3% of the states\n"
        "Supported, but the log cannot tell it from the logged behaviour."
    )
    assert "Not supported" in str(OfflineEstimate(0.002, (0, math.inf), 0, 0.11, 1))
