"""Apple's MPS has no float64. The meta device stands in for it."""

import sys

import pytest
import torch
from gymnasium import spaces

from sb3_extras import ACOff, DelayedTD3
from tests.support import BOX, Random, small

pytestmark = pytest.mark.filterwarnings("ignore:.*copying from a non-meta parameter")
each_actor_critic = pytest.mark.parametrize("cls", [ACOff, DelayedTD3])


@pytest.fixture
def read_onto(monkeypatch):
    """The devices onto which files have been read."""
    devices, load = set(), torch.load

    def spy(file, map_location, **options):
        devices.add(str(map_location))
        return load(file, map_location, **options)

    monkeypatch.setattr(torch, "load", spy)
    return devices


def places(policy):
    return {(each.dtype, each.device.type) for each in policy.state_dict().values()}


@each_actor_critic
def test_the_statistics_never_reach_the_device(cls, read_onto, tmp_path):
    original = small(cls, normalize_observations=True).learn(12)
    original.save(tmp_path / "model")
    original.policy.save(tmp_path / "policy")
    loaded = cls.load(tmp_path / "model", device="meta")
    built = small(cls, normalize_observations=True, device="meta")
    built.set_parameters(tmp_path / "model", device="meta")
    alone = type(original.policy).load(tmp_path / "policy", device="meta")
    assert read_onto == {"cpu"} and loaded.device.type == "meta"
    for policy in (loaded.policy, built.policy, alone):
        assert {each.device.type for each in policy.parameters()} == {"meta"}
        assert (torch.float64, "meta") not in places(policy)
        assert policy.reward_scale.unit == original.policy.reward_scale.unit != 1
        expected = original.policy.normalizer.state_dict()
        torch.testing.assert_close(policy.normalizer.state_dict(), expected, rtol=0, atol=0)


def test_a_subclass_s_own_tensor_is_loaded(tmp_path):
    class WithTensor(DelayedTD3):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.own = torch.zeros(1, device=self.device)

        def _get_torch_save_params(self):
            return super()._get_torch_save_params()[0], ["own"]

    model = small(WithTensor)
    model.own += 3
    model.save(tmp_path / "model")
    assert WithTensor.load(tmp_path / "model").own.item() == 3


def test_a_model_that_must_be_fused_stays_on_the_cpu(monkeypatch, tmp_path):
    def with_a_gpu(device="auto"):
        return torch.device("meta" if device == "auto" else device)

    for name, module in [*sys.modules.items()]:
        if name.startswith(("stable_baselines3", "sb3_extras")) and "get_device" in vars(module):
            monkeypatch.setattr(module, "get_device", with_a_gpu)
    env = Random(BOX, spaces.Box(0, 255, (1, 36, 36), "uint8"))
    built = small(ACOff, env, "CnnPolicy", backend="fused", device="auto")
    built.save(tmp_path / "model")
    for model in (built, ACOff.load(tmp_path / "model")):
        assert (model.policy.device.type, model.active_backend) == ("cpu", "fused")
        assert model.replay_buffer.device.type == "cpu"
