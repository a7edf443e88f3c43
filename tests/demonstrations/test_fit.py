"""Logs whose masks, actions or share do not simply match the model's."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_extras import PERDQN, ACOff
from tests.mixed_envs import RandomMixed
from tests.support import Masked, Random, assert_identical, each_class, logged, small


def without_masks(data):
    return {name: values for name, values in data.items() if "masks" not in name}


@each_class
def test_the_smallest_share_is_one_row(cls, backend):
    model = small(cls, backend=backend, demonstration_share=0.01, batch_size=32)
    model.load_demonstrations(logged(Random(model.action_space), 9)).learn(12)
    assert model._learner.batch.is_demonstration.sum() == 1


@pytest.mark.parametrize("cls", [PERDQN, ACOff])
def test_an_env_without_masks_learns_as_if_the_log_had_none(cls, backend):
    data = logged(Masked(), 20)
    first, second = (
        small(cls, Random(), backend=backend).load_demonstrations(each).pretrain(4).learn(12)
        for each in (data, without_masks(data))
    )
    assert_identical(first, second)
    assert not first.trained_with_masks


def test_it_takes_masks_that_a_masked_env_would_refuse():
    data, model = logged(Masked(), 20), small(PERDQN)
    forbidding = data | {"action_masks": ~data["action_masks"]}
    for each in (data, forbidding, without_masks(data), data | {"action_masks": [1, 2]}, data):
        model.load_demonstrations(each)
    assert model.pretrain(1).n_demonstrations == 100


@pytest.mark.parametrize("source", ["demonstrations", "buffer"])
def test_masks_follow_the_env_and_a_file_remembers_it(source, tmp_path):
    small(PERDQN, Masked()).learn(9).save_replay_buffer(tmp_path / "buffer")

    def filled(model):
        getattr(model, f"load_{source.replace('buffer', 'replay_buffer')}")(tmp_path / "buffer")
        return model

    model = filled(small(PERDQN))
    for env in (Random(), Masked(), Random()):
        model.set_env(env)
        model.save(tmp_path / "model")
        for each in (model, filled(PERDQN.load(tmp_path / "model"))):
            batch = each.pretrain(1)._learner.batch
            for masks in (batch.action_masks, batch.next_action_masks):
                assert (masks is not None) == isinstance(env, Masked)


def test_a_step_to_a_state_that_allows_nothing_is_learned_from():
    data = logged(Masked(may_end=False), 6)
    data["next_action_masks"][5] = False
    model = small(PERDQN, Masked(), n_steps=1, batch_size=64).load_demonstrations(data)
    batch = model.pretrain(1)._learner.batch
    rows = (batch.observations == torch.tensor(data["observations"][5])).all(dim=1)
    assert rows.any() and (batch.next_action_masks == batch.action_masks)[rows].all()


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)]),
        spaces.Dict(a=spaces.Discrete(3, start=1), b=spaces.MultiBinary(2)),
    ],
    ids=["tuple", "dict"],
)
def test_mixed_actions_that_are_all_choices_are_imitated(actions, backend):
    actions.seed(1)
    shown, env = actions.sample(), RandomMixed(actions)
    data = logged(env, 20, lambda _: shown)
    model = small(ACOff, env, backend=backend, learning_rate=2e-2, bc_coef=5)
    model.load_demonstrations(data).pretrain(30)
    for observation in data["observations"]:
        np.testing.assert_equal(model.predict(observation, deterministic=True)[0], shown)


def test_an_analysis_after_pretraining_alone_looks_at_the_demonstrations():
    data = logged(Random(), 5)
    model = small(ACOff, Random()).load_demonstrations(data).pretrain(2)
    seen = model.analyze_actor(64, 2).observations
    np.testing.assert_array_equal(np.unique(seen, axis=0), np.unique(data["observations"], axis=0))
