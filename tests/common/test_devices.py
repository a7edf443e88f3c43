"""Apple's MPS has no float64. The meta device stands in for it."""

import pytest
import torch

from sb3_extras import ACOff, DelayedTD3
from tests.support import small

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
        assert places(policy) == {(torch.float32, "meta"), (torch.float64, "cpu")}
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
