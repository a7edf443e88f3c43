"""What docs/architecture.md promises of the core."""

import gc
import inspect
import re
from pathlib import Path

import pytest
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

import sb3_extras
from sb3_extras._base.options import SharedOptions
from tests.support import each_class, small

PACKAGE = Path(sb3_extras.__file__).parent


@each_class
def test_a_class_is_at_most_four_above_sb3_s(cls):
    assert cls.__mro__.index(OffPolicyAlgorithm) <= 4


@each_class
@pytest.mark.parametrize("backend", ["torch", "fused"])
def test_no_part_holds_the_model(cls, backend):
    model = small(cls, backend=backend).learn(12)
    parts = [x for x in vars(model).values() if type(x).__module__.startswith("sb3_extras._")]
    assert len(parts) > 5
    for part in parts:
        assert not any(each is model for each in gc.get_referents(vars(part))), part


def test_the_base_names_no_network_or_option_of_a_subclass():
    source = (PACKAGE / "_base/algorithm.py").read_text()
    assert not re.findall(r"\b(?:q_net|critic_target|target_networks|qf_learning_rate)\b", source)


def test_a_shared_option_is_declared_once():
    sources = (path for path in PACKAGE.rglob("*.py") if "presets" not in path.name)
    assert 0 < sum("demonstration_share" in path.read_text() for path in sources) <= 3


@each_class
def test_the_signature_and_the_help_show_every_option(cls):
    parameters = inspect.signature(cls).parameters
    assert parameters["demonstration_share"].default == 0.5
    assert not any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    for name in SharedOptions.__annotations__:
        assert name in parameters and f":param {name}:" in cls.__doc__
