"""`model.predict` on one observation replays a tape. The policy's own `predict` is its oracle."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_extras import PERDQN, ACOff, DelayedTD3
from tests.mixed_envs import NESTED, RandomMixed
from tests.support import BOX, DISCRETE, VECTOR, Masked, Random, small

SEVERAL = spaces.MultiDiscrete([3, 2, 4], start=[-1, 0, 5])
PARTS = spaces.Dict(
    a=spaces.Box(-3, 9, (2, 2), np.float64),
    b=spaces.Discrete(3),
    c=spaces.MultiBinary(2),
    d=spaces.MultiDiscrete([2, 3]),
)


def tapes(model):
    return [tape for each in model._predictions.singles for tape in each.backend.tapes]


def assert_as_the_policy(model, observation, **options):
    answers = []
    for predictor in (model, model.policy):
        torch.manual_seed(0)
        answers.append(predictor.predict(observation, **options)[0])
    assert type(answers[0]) is type(answers[1])
    if isinstance(answers[0], np.ndarray) and answers[0].dtype != object:
        assert (answers[0].shape, answers[0].dtype) == (answers[1].shape, answers[1].dtype)
    flat = [
        spaces.flatten(model.action_space, np.ravel(a)[0]) for a in answers if model._actions.mixed
    ]
    np.testing.assert_allclose(*(flat or answers), atol=1e-5)


@pytest.mark.parametrize(
    ("cls", "env", "policy"),
    [
        (DelayedTD3, Random(BOX, PARTS), {"averaged": True, "actor_layer_norm": True}),
        (PERDQN, Random(spaces.Discrete(4, start=-1)), {"n_atoms": 5, "noisy": True}),
        (PERDQN, Random(DISCRETE, spaces.Discrete(5)), {"averaged": True}),
        (ACOff, Random(BOX), {"averaged": True}),
        (ACOff, Random(SEVERAL), {}),
        (ACOff, RandomMixed(spaces.Dict(a=BOX, b=DISCRETE)), {}),
    ],
)
def test_it_answers_as_the_policy_does(cls, env, policy):
    model = small(cls, env, policy_kwargs=policy).learn(14)
    for _ in range(5):
        observation = env.observe()
        for deterministic in (True, False) if cls is ACOff else (True,):
            assert_as_the_policy(model, observation, deterministic=deterministic)
    assert_as_the_policy(model, model._last_obs, deterministic=True)
    assert tapes(model)


def test_nested_actions_are_of_the_envs_space():
    env = RandomMixed(NESTED)
    assert NESTED.contains(small(ACOff, env).predict(env.observation_space.sample())[0])


@pytest.mark.parametrize("cls", [ACOff, PERDQN])
def test_it_keeps_to_masks(cls):
    env = Masked(DISCRETE)
    model = small(cls, env)
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        action, _ = model.predict(observation, deterministic=True, action_masks=env.action_masks())
        assert env.allows(action)
    with pytest.raises(ValueError, match="allows no action"):
        model.predict(observation, action_masks=np.zeros(3, bool))


def test_it_follows_every_change_of_the_policy():
    model, observation = small(DelayedTD3, normalize_observations=True), np.float32([1, 2, 3])
    seen = [model.predict(observation)[0]]
    changes = [
        lambda: model.learn(20),
        lambda: model.set_parameters(
            small(DelayedTD3, seed=1, normalize_observations=True).get_parameters()
        ),
        lambda: model.actor.mu.__setitem__(1, torch.nn.Tanh()),
        lambda: model.actor.register_forward_hook(lambda *given: -given[2]),
        lambda: setattr(model.policy, "_predict", lambda *_, **__: torch.ones(1, 2)),
    ]
    for change in changes:
        change()
        assert_as_the_policy(model, observation)
        seen.append(model.predict(observation)[0])
    assert len(np.unique(seen, axis=0)) == len(seen)


@pytest.mark.parametrize(
    ("observations", "bad", "error"),
    [
        (VECTOR, [0, np.nan, 0], "NaN or infinite"),
        (VECTOR, [0, 1e300, 0], "NaN or infinite"),
        (VECTOR, [0, 0], "Unexpected observation shape"),
        (VECTOR, (np.zeros(3), {}), "Gym API"),
        (spaces.Discrete(5), 5, "smaller than num_classes"),
    ],
)
def test_a_bad_observation_is_refused(observations, bad, error):
    model = small(PERDQN, Random(DISCRETE, observations))
    model.predict(observations.sample())
    with pytest.raises((ValueError, RuntimeError), match=error):
        model.predict(bad)


def test_threads_get_their_own_answers():
    model, observations = (
        small(DelayedTD3),
        np.float32(np.random.default_rng(0).normal(size=(400, 3))),
    )
    with ThreadPoolExecutor(8) as pool:
        answers = [*pool.map(lambda each: model.predict(each)[0], observations)]
    np.testing.assert_allclose(answers, model.policy.predict(observations)[0], atol=1e-5)


def test_a_copy_answers_from_its_own_weights():
    model, observation = small(DelayedTD3), np.float32([1, 2, 3])
    before = model.predict(observation)[0]
    twins = copy.deepcopy(model), pickle.loads(pickle.dumps(model._predictions.singles))
    model.actor.mu[0].weight.data += 1
    np.testing.assert_array_equal(twins[0].predict(observation)[0], before)
    assert not any(each.backend.tapes for each in twins[1])


def test_the_torch_backend_records_nothing():
    model = small(DelayedTD3, backend="torch")
    model.predict(np.zeros(3))
    assert not tapes(model)


def test_a_long_observation_in_the_other_byte_order():
    model = small(DelayedTD3, Random(spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (40,))))
    observation = model.observation_space.sample()
    swapped = observation.astype(observation.dtype.newbyteorder())
    np.testing.assert_array_equal(model.predict(swapped)[0], model.predict(observation)[0])
