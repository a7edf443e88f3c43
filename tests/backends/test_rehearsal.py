"""All is compiled and recorded before the first env step, and that changes nothing."""

import subprocess
import sys

import pytest
import torch
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_extras import PERDQN, ACOff, DelayedTD3
from sb3_extras._base.algorithm import ExtrasAlgorithm
from tests.support import FITTED, NORMED, At, Masked, Random, assert_identical, small

# In a new process, a kernel's first use asks the disk cache, whether that is warm or cold.
PROGRAM = """
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from sb3_extras import PERDQN, ACOff, DelayedTD3
from sb3_extras._kernels import jit
from sb3_extras._learning import backend
from tests.support import *

def spy(owner, name):
    function = getattr(owner, name)
    def call(*args):
        assert not (model and model.num_timesteps), (type(model), name)
        return function(*args)
    setattr(owner, name, call)

model = None
spy(jit._DiskCache, "load_overload"), spy(backend, "record")
her = {"replay_buffer_class": HerReplayBuffer, "prioritized_replay": False}
for cls, env, options in [
    (DelayedTD3, Random(spaces.Box(-1, 1, (40,))), {"backend": "torch"}),
    (PERDQN, Masked(), {"target_update_interval": 15, "policy_kwargs": FITTED}),
    (ACOff, None, {"policy_delay": 2, "target_update_interval": 3}),
    (PERDQN, BitFlippingEnv(3), her),
    (DelayedTD3, None, {}),
]:
    model = None
    model = small(cls, env, **options)
    if cls is DelayedTD3 and env is None:
        model.load_demonstrations(logged(Random(BOX), 20))
    assert model.learn(30)._n_updates == 20
"""


def test_nothing_is_compiled_or_recorded_after_the_first_env_step():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Centred(FlattenExtractor):
    def forward(self, observations):
        if len(observations) > 1 and not hasattr(self, "centre"):
            self.centre = observations.mean(0)
        return observations - getattr(self, "centre", 0)


@pytest.mark.parametrize(
    ("cls", "make_env", "policy"),
    [
        (ACOff, lambda: None, NORMED),
        (PERDQN, Masked, FITTED | {"noisy": True}),
        (DelayedTD3, lambda: None, {}),
        (PERDQN, Random, {"features_extractor_class": Centred}),
    ],
)
def test_the_run_is_the_one_that_it_would_be_without(cls, make_env, policy, backend, monkeypatch):
    def run():
        model, early = small(cls, make_env(), backend=backend, policy_kwargs=policy), []

        def look(model):
            states = [len(each.state) for each in model._optimizers().values()]
            early.extend([states, torch.get_rng_state().tolist(), set(model.logger.name_to_value)])

        return model.learn(16, At(1, look)), early

    rehearsed, early = run()
    monkeypatch.setattr(ExtrasAlgorithm, "_rehearse", lambda *_: None)
    plain, expected = run()
    assert_identical(rehearsed, plain)
    assert early == expected
