"""Collecting, updates and files of models with a memory."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_extras import PERDQN, ACOff, DelayedTD3, Replayable
from sb3_extras._benchmark.runs.memory_tasks import TMaze
from sb3_extras._learning.recall import for_reading
from sb3_extras._networks.recalled import apart
from tests.mixed_envs import MaskedMixed
from tests.support import (
    BOX,
    DISCRETE,
    VECTOR,
    Masked,
    Random,
    actions_for,
    assert_identical,
    assert_resumes_exactly,
    each_class,
    left_to_torch,
    logged,
    small,
)

FRAMES = spaces.Box(0, 255, (8, 8, 3), np.uint8)
PARTS = spaces.Dict(
    memory=VECTOR, cat=spaces.Discrete(3, start=2), bits=spaces.MultiBinary(2), frame=FRAMES
)


def vector_of(mode):
    return SyncVectorEnv([lambda: Replayable(Random(BOX))] * 3, autoreset_mode=mode)


SETUPS = {
    "held": (DelayedTD3, lambda: Random(BOX), {"action_repeat": 2, "n_steps": 3}),
    "masks": (PERDQN, lambda: Masked(spaces.Discrete(4, start=-1)), {}),
    "mixed": (ACOff, MaskedMixed, {}),
    "parts": (ACOff, lambda: Random(spaces.MultiBinary([2, 2]), PARTS), {}),
    "tuple": (PERDQN, lambda: Random(DISCRETE, spaces.Tuple([VECTOR, DISCRETE])), {}),
    "table": (PERDQN, lambda: Random(DISCRETE, DISCRETE), {"preset": "strong"}),
    "frames": (PERDQN, lambda: Random(DISCRETE, FRAMES), {"policy": "CnnPolicy"}),
    "several": (ACOff, lambda: make_vec_env(Random, 3), {}),
    "scaled": (PERDQN, lambda: VecNormalize(make_vec_env(Random, 2), training=False), {}),
    **{mode.name: (DelayedTD3, lambda mode=mode: vector_of(mode), {}) for mode in AutoresetMode},
}


@pytest.mark.parametrize("name", SETUPS)
def test_an_update_recalls_what_the_collector_did(name):
    cls, make_env, options = SETUPS[name]
    model = small(cls, make_env(), memory=True, gradient_steps=0, backend="torch", **options)
    recall, latest, outputs = model._recall, [], []

    def noting(*inputs):
        seen, carried = recall(*inputs)
        latest.append(apart(seen)[1])
        return seen, carried

    model._recall, model._on_step = noting, lambda: outputs.append(latest[-1])
    model.learn(20).learn(25).learn(25, reset_num_timesteps=False)
    loader, source = model._learner.new_loader(), model._source()
    model._learner.prepare(source.buffer)
    loader.draw(source.buffer, 200, source.env, model.gamma, source.generator)
    slots, envs = np.divmod(loader._reader.windows.indices, model.n_envs)
    expected = [outputs[slot][env] for slot, env in zip(slots, envs, strict=True)]
    actual = apart(for_reading(loader.batch, model.policy).observations)[1]
    assert len({*slots}) > 10
    assert actual.numpy() == pytest.approx(np.array(expected), abs=2e-5)
    before = model.policy.memory.candidates.weight.clone()
    model.train(2)
    assert not torch.equal(before, model.policy.memory.candidates.weight)


@each_class
def test_it_is_fused_and_resumes_exactly_in_mid_episode(cls, tmp_path):
    def make_env():
        return Replayable(Random(actions_for(cls), length=17, may_end=False))

    assert_resumes_exactly(cls, make_env, tmp_path, memory=4)
    model = cls.load(next(tmp_path.glob("*.zip")), make_env(), weights_only=True).learn(12)
    assert model.memory == 4 and model.active_backend == "fused" and not left_to_torch(model)


def test_a_vector_env_resumes_exactly(tmp_path):
    options = {"memory": True, "backend": "torch", "train_freq": 3}
    assert_resumes_exactly(ACOff, lambda: vector_of(AutoresetMode.NEXT_STEP), tmp_path, **options)


def test_evaluating_and_a_predict_that_only_looks_leave_a_run_as_it_is():
    class Looking(PERDQN):
        def predict(self, observation, state=None, episode_start=None, **options):
            starts.append(episode_start)
            return super().predict(observation, state, episode_start, **options)

    starts, options = [], {"memory": True, "backend": "torch"}
    plain = small(PERDQN, **options).learn(30)
    evaluator = EvalCallback(Monitor(Random()), eval_freq=7, n_eval_episodes=1, verbose=0)
    assert_identical(plain, small(PERDQN, **options).learn(30, evaluator))
    assert_identical(plain, small(Looking, Random(), **options).learn(30))
    assert np.ravel(starts).tolist() == (plain.replay_buffer.dones[9:29, 0] > 0).tolist()


def test_losses_of_ones_own_are_recorded():
    class Own(DelayedTD3):
        def td_loss(self, batch):
            with torch.no_grad():
                following = self.actor_target(batch.next_observations)
                value = self.critic_target(batch.next_observations, following)[0]
            errors = self.critic(batch.observations, batch.actions)[0] - batch.rewards
            return (errors - batch.discounts * value) ** 2, errors

        def actor_loss(self, batch):
            return super().actor_loss(batch) + self.actor(batch.observations).square().mean()

    fused, plain = (
        small(Own, Random(BOX), memory=True, backend=backend).learn(14).policy.memory
        for backend in ("fused", "torch")
    )
    torch.testing.assert_close(fused.state_dict(), plain.state_dict(), atol=1e-4, rtol=1e-3)


def test_it_learns_a_cue_from_long_ago():
    model = PERDQN("MlpPolicy", TMaze(delay=20), memory=32, seed=0, train_freq=4).learn(4000)
    assert evaluate_policy(model, Monitor(TMaze(delay=20)), 40)[0] >= 0.95


def test_pretraining_and_analysis():
    model = small(ACOff, memory=True, backend="torch").load_demonstrations(logged(Random(BOX), 30))
    state = copy.deepcopy(model.pretrain(2).policy.state_dict())
    assert model.analyze_actor(5, 3).observations.shape == (5, 3)
    torch.testing.assert_close(model.policy.state_dict(), state, rtol=0, atol=0)


def test_the_span_may_change_but_a_memory_cannot_come_or_go(tmp_path):
    model = small(PERDQN, memory=True, backend="torch").learn(11)
    longer, model.memory = len(model._learner.batch.history["goes_on"]), 4
    assert len(model.learn(11)._learner.batch.history["goes_on"]) < longer / 2
    model.save(tmp_path / "with")
    small(PERDQN).save(tmp_path / "without")
    model.memory = False
    for change in (
        lambda: model.learn(11),
        lambda: PERDQN.load(tmp_path / "with", memory=False),
        lambda: PERDQN.load(tmp_path / "without", memory=True),
    ):
        with pytest.raises(ValueError, match="memory cannot be turned on or off"):
            change()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "MlpLstmPolicy", "memory": False}, '"MlpPolicy", memory=True'),
        ({"replay_buffer_class": ReplayBuffer}, "not possible with a ReplayBuffer"),
        (
            {"env": BitFlippingEnv(), "replay_buffer_class": HerReplayBuffer},
            "not possible with a HerReplayBuffer",
        ),
        ({"policy_kwargs": {"share_features_extractor": True}}, "share_features_extractor"),
        ({"policy_kwargs": {"memory_units": 0}}, "memory_units must be"),
        ({"policy_kwargs": {"memory_units": 8}, "memory": False}, "would have no effect"),
        ({"policy_kwargs": {"memory_steps": 8}}, "Pass memory to the model"),
        (
            {"env": gym.make("FrozenLake-v1"), "policy_kwargs": {"tabular": True, "net_arch": []}},
            "tabular is not possible with memory",
        ),
        *(({"memory": bad}, "^memory must be") for bad in ("lstm", None, 1, -3, 2.5, 10**9)),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        small(ACOff, **{"memory": True} | options)


def test_a_replaced_sample_is_refused():
    model = small(PERDQN, memory=True, backend="torch")
    sample = model.replay_buffer.sample
    model.replay_buffer.sample = lambda *args, **kwargs: sample(*args, **kwargs)
    with pytest.raises(ValueError, match="memory is not possible once a method"):
        model.learn(12)


def test_an_optimizer_without_the_memory_is_refused():
    model = small(PERDQN, memory=True, backend="torch")
    model.policy.optimizer = torch.optim.Adam(model.q_net.parameters())
    with pytest.raises(ValueError, match="so the memory would not learn"):
        model.learn(12)
    model.policy.memory.requires_grad_(False)
    assert model.learn(12)._n_updates == 2
