"""Where masks are missing: in `predict`, and in the last state before a time limit."""

import numpy as np
import pytest
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from sb3_extras import PERDQN, ACOff
from tests.support import DISCRETE, VECTOR, Masked, Random, logged, small

each_masking_class = pytest.mark.parametrize("cls", [PERDQN, ACOff])


@each_masking_class
def test_files_keep_that_masks_were_used(cls, tmp_path):
    model = small(cls, Masked(), backend="torch")
    assert not model.trained_with_masks
    model.learn(3).save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    assert cls.load(tmp_path / "model").policy.trained_with_masks
    assert type(model.policy).load(tmp_path / "policy").trained_with_masks
    (other := small(cls, Masked())).set_parameters(model.get_parameters())
    assert other.trained_with_masks
    model.set_env(Random())
    assert not model.learn(3).trained_with_masks


@each_masking_class
def test_no_way_to_predict_goes_without_the_masks(cls, backend, tmp_path):
    model = small(cls, Masked(), backend=backend).learn(3)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    policy = type(model.policy).load(tmp_path / "policy")
    choosers = [model, model.policy, cls.load(tmp_path / "model"), policy]
    observation = VECTOR.sample()
    for each in choosers + [getattr(each, policy._acting) for each in (model, policy)]:
        with pytest.raises(ValueError, match=r"action_masks=.*MaskableEvalCallback"):
            each.predict(observation)
        assert each.predict(observation, action_masks=[False, False, True])[0] == 2
    with pytest.raises(ValueError, match="trained with action masks"):
        evaluate_policy(model, Masked(), warn=False)
    with pytest.raises(ValueError, match="trained with action masks"):
        model.learn(3, EvalCallback(make_vec_env(Masked), eval_freq=2, verbose=0))
    model.learn(3, MaskableEvalCallback(make_vec_env(Masked), eval_freq=2, verbose=0))
    model.trained_with_masks = False
    assert model.predict(observation)[0] in DISCRETE


def test_masks_that_forbid_nothing_are_not_needed():
    model = small(PERDQN, ActionMasker(Random(), lambda env: [True] * 3), backend="torch")
    assert model.learn(12).predict(VECTOR.sample())[0] in DISCRETE


@each_masking_class
def test_masks_from_demonstrations_alone_count(cls):
    model = small(cls, Masked(), backend="torch").load_demonstrations(logged(Masked(), 10))
    assert model.pretrain(1).trained_with_masks


def test_a_file_that_does_not_say_is_judged_by_its_env(tmp_path):
    path = tmp_path / "model"
    model = small(PERDQN, Masked(), backend="torch").learn(12)
    model.trained_with_masks = False
    model.save(path, exclude=["_trained_with_masks"])
    assert PERDQN.load(path, Masked()).trained_with_masks
    assert not PERDQN.load(path, Random()).trained_with_masks
    model = PERDQN.load(path)
    model.set_env(Masked())
    assert model.trained_with_masks


def test_an_override_of_predict_keeps_the_masks_while_collecting():
    class Greedy(PERDQN):
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            return super().predict(observation, deterministic=True)

    env = Masked()
    small(Greedy, env, learning_starts=0, gradient_steps=0, backend="torch").learn(20)
    assert len(env.taken) == 20


class Cycling(Random):
    """Step t forbids action t. Episodes are cut after two steps."""

    def __init__(self, at_the_end="answers"):
        super().__init__(length=2, may_end=False)
        self.at_the_end = at_the_end

    def action_masks(self):
        if self.steps == 2 and self.at_the_end == "raises":
            raise IndexError
        return (np.arange(3) != self.steps) & (self.steps < 2 or self.at_the_end == "answers")


class OutOfReach(DummyVecEnv):
    def step_wait(self):
        return super().step_wait()


@pytest.mark.parametrize("prioritized", [True, False])
@pytest.mark.parametrize(
    ("make", "forbidden"),
    [
        (Cycling, 2),
        (lambda: VecMonitor(DummyVecEnv([Cycling] * 2)), 2),
        (lambda: OutOfReach([Cycling]), 1),
        (lambda: Cycling("raises"), 1),
        (lambda: Cycling("allows nothing"), 1),
    ],
)
def test_a_time_limit_bootstraps_with_the_best_mask_to_be_had(make, forbidden, prioritized):
    options = {"prioritized_replay": prioritized, "n_steps": 1, "gradient_steps": 0}
    model = small(PERDQN, make(), backend="torch", **options).learn(8)
    batch = model.replay_buffer.sample(100)
    is_last = batch.indices // model.n_envs % 2 == 1
    assert is_last.any() and (batch.weights > 0).all() and (batch.discounts > 0).all()
    assert (batch.next_action_masks[is_last].numpy() == (np.arange(3) != forbidden)).all()
    assert "step_wait" not in vars(model.env.unwrapped)
