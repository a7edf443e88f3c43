"""Spaces that SB3 itself does not take."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3, NestedVecEnv, ResumableCheckpoint
from sb3_extras._spaces import ActionFormat, flat_space, flattened, flattened_rows
from tests.support import (
    DISCRETE,
    VECTOR,
    At,
    Interrupt,
    Masked,
    Random,
    actions_for,
    assert_identical,
    crash,
    learner_state,
    small,
)

PAIR = spaces.Tuple([spaces.Discrete(4), VECTOR])
NESTED = spaces.Dict(
    arm=spaces.Dict(angle=spaces.Box(-1, 1, ()), joints=PAIR), board=spaces.MultiDiscrete([[2, 3]])
)
WITH_EMPTY = spaces.Tuple([spaces.Box(0, 1, (0,)), VECTOR])
AMOUNTS = spaces.Box(np.int32([0, -3]), np.int32([100, -1]), dtype=np.int32)


@pytest.mark.parametrize(
    ("cls", "space"),
    [(PERDQN, PAIR), (ACOff, NESTED), (DelayedTD3, spaces.Box(-1, 1, ())), (OUDDPG, WITH_EMPTY)],
)
def test_observations_of_any_form_train_and_predict(cls, space, backend, tmp_path):
    def make():
        return Random(actions_for(cls), space)

    model = small(cls, make(), "MlpPolicy", backend=backend).learn(12)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    observation, _ = make().reset(seed=3)
    action = model.predict(observation, deterministic=True)[0]
    assert action in actions_for(cls)
    batch = gym.vector.SyncVectorEnv([make] * 2).reset(seed=3)[0]
    for each in cls.load(tmp_path / "model"), type(model.policy).load(tmp_path / "policy"):
        for actions in (
            each.predict(observation, deterministic=True)[0][None],
            each.predict(batch, deterministic=True)[0],
        ):
            np.testing.assert_allclose(actions[0], action, atol=1e-5)
    envs = model.get_env(), NestedVecEnv([make] * 2) if space is NESTED else make()
    assert all(np.isfinite(evaluate_policy(model, env, 1, warn=False)[0]) for env in envs)
    assert cls.load(tmp_path / "model", make()).learn(11)._n_updates == 3


@pytest.mark.parametrize(
    "vectorize",
    [lambda make: make(), lambda make: gym.vector.SyncVectorEnv([make] * 2)],
)
def test_the_buffer_holds_each_part_and_the_true_last_observation(vectorize):
    class Counting(Random):
        def observe(self):
            return self.steps, {"half": np.float32(self.steps / 2)}

    space = spaces.Tuple([spaces.Discrete(3), spaces.Dict(half=spaces.Box(0, 1, ()))])
    env = vectorize(lambda: Counting(DISCRETE, space, length=2, may_end=False))
    batch = small(PERDQN, env, n_steps=1, backend="torch").learn(8).replay_buffer.sample(50)
    now, then = batch.observations, batch.next_observations
    assert {*then["0"].ravel().tolist()} == {1, 2}
    assert (then["0"] == now["0"] + 1).all()
    assert (then["1/half"].ravel() == then["0"].ravel() / 2).all()


@pytest.mark.parametrize(
    ("space", "observation", "one_hot"),
    [
        (spaces.Discrete(3, start=1), 3, [0, 0, 1]),
        (spaces.MultiDiscrete([2, 3], start=[-1, 7]), [-1, 8], [1, 0, 0, 1, 0]),
        (spaces.Tuple([spaces.Discrete(2, start=-5), DISCRETE]), (-4, 0), [0, 1, 1, 0, 0]),
    ],
)
def test_discrete_observations_may_start_anywhere(space, observation, one_hot):
    options = {"policy_kwargs": {"optimizer_kwargs": {"eps": 1e-3}}}
    fused, plain = (
        small(PERDQN, Random(DISCRETE, space), backend=backend, **options).learn(14)
        for backend in ("fused", "torch")
    )
    torch.testing.assert_close(learner_state(fused), learner_state(plain), rtol=1e-3, atol=1e-5)
    q_net, tensors = plain.q_net, plain.policy.obs_to_tensor(observation)[0]
    assert q_net.extract_features(tensors, q_net.features_extractor).tolist() == [one_hot]
    for model in fused, plain:
        assert model.predict(observation, deterministic=True)[0] == q_net(tensors).argmax()


def test_an_observation_below_the_start_is_refused(backend):
    model = small(PERDQN, Random(DISCRETE, spaces.Discrete(3, start=1)), backend=backend)
    with pytest.raises(RuntimeError, match="non-negative"):  # As SB3 refuses -1.
        model.predict(0)


def test_rows_are_read_in_every_form():
    space = flat_space(spaces.Tuple([spaces.Discrete(5), spaces.Discrete(5)]))
    rows = [(0, 1), (2, 3), (4, 0)]
    columns = {"0": [0, 2, 4], "1": [1, 3, 0]}
    flat_rows = [flattened(row, space) for row in rows]
    for form in rows, np.array(rows), tuple(columns.values()), columns, flat_rows:
        read = flattened_rows(form, space, "observations")
        assert {key: values.tolist() for key, values in read.items()} == columns
    with pytest.raises(ValueError, match=r"observations must be a tuple .* row 1 is not"):
        flattened_rows([(0, 1), (2,)], space, "observations")


def test_blackjack_resumes_exactly(tmp_path):
    whole = small(PERDQN, "Blackjack-v1", backend="torch").learn(20)
    with pytest.raises(Interrupt):
        callbacks = [ResumableCheckpoint(tmp_path, save_freq=13), At(16, crash)]
        small(PERDQN, "Blackjack-v1", backend="torch").learn(20, callbacks)
    assert_identical(PERDQN.resume(tmp_path, "Blackjack-v1"), whole)


def test_the_advice_for_a_text_works():
    image = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    env = Random(DISCRETE, spaces.Dict(direction=DISCRETE, image=image, mission=spaces.Text(5)))
    with pytest.raises(ValueError, match=r"\['mission'\] is a Text") as refusal:
        small(PERDQN, env)
    advised = str(refusal.value).partition("pass ")[2].partition(" with ")[0]
    env = eval(advised, {"gymnasium": gym, "env": env})
    assert small(PERDQN, env, backend="torch").learn(11)._n_updates == 1


def test_each_integer_has_an_equal_share_of_the_actions():
    actions = ActionFormat(AMOUNTS)
    assert actions.to_env(np.float32([[-1, -1], [1, 1]])).tolist() == [[0, -3], [100, -1]]
    grid = np.linspace(-1, 1, 607, dtype="f")[1::2, None].repeat(2, axis=1)
    for column, count in zip(actions.to_env(grid).T, (101, 3), strict=True):
        assert np.unique(column, return_counts=True)[1].tolist() == [303 // count] * count
    amounts = np.stack([np.arange(101), np.arange(101) % 3 - 3], axis=1)
    assert (actions.to_env(actions.from_env(amounts)) == amounts).all()
    for wrong in [0.5, -1], [101, -1]:
        with pytest.raises(ValueError, match="outside the action space"):
            actions.from_env([wrong])


@pytest.mark.parametrize(
    ("cls", "options"),
    [(ACOff, {}), (DelayedTD3, {}), (OUDDPG, {"replay_buffer_class": ReplayBuffer})],
)
def test_the_env_gets_integers(cls, options, backend):
    env = Random(AMOUNTS)
    model = small(cls, env, backend=backend, **options).learn(13)
    assert (model.policy.unscale_action(model.replay_buffer.actions[:13, 0]) == env.taken).all()
    for each in model, model.policy, model.actor:
        action = each.predict(VECTOR.sample())[0]
        assert action.dtype == np.int32 and action in AMOUNTS


class AnyAction(Random):
    def step(self, action):
        assert self.action_space.contains(action), action
        self.taken.append(action)
        return self.observe(), 1.0, False, False, {}


@pytest.mark.parametrize("other", [DISCRETE, AMOUNTS])
def test_a_part_of_an_action_may_be_empty(other, backend):
    space = spaces.Tuple([spaces.Box(0, 1, (0,)), other])
    model = small(ACOff, AnyAction(space), backend=backend).learn(12)
    action = model.predict(VECTOR.sample())[0]
    assert action in space
    assert model.policy.unscale_action(model.policy.scale_action(action)) in space


class NeverZero(spaces.Discrete):
    def sample(self, mask=None, probability=None):
        return self.np_random.integers(1, self.n)


@pytest.mark.parametrize("kind", [Random, Masked])
def test_epsilon_draws_by_the_space_s_own_sample(kind):
    env = make_vec_env(lambda: kind(NeverZero(3)), 2)
    options = {"exploration_final_eps": 1, "gradient_steps": 0, "backend": "torch"}
    model = small(PERDQN, env, **options).learn(60)
    assert {*np.concatenate(env.get_attr("taken")).tolist()} == {1, 2}
    masks = np.tile([True, True, False], (30, 1))
    assert (model.predict(np.zeros((30, 3)), action_masks=masks)[0] == 1).all()


def test_the_warm_up_draws_by_the_own_sample_of_a_part():
    env = AnyAction(spaces.Dict(mode=NeverZero(3), amount=VECTOR))
    small(ACOff, env, learning_starts=30, backend="torch").learn(30)
    assert {action["mode"] for action in env.taken} == {1, 2}
