"""What a model that was trained with masks does where it is given none."""

import pytest

from sb3_extras import PERDQN, ACOff
from tests.support import Masked, Random, small

each_masking_class = pytest.mark.parametrize("cls", [PERDQN, ACOff])


@each_masking_class
def test_files_keep_that_masks_were_used(cls, tmp_path):
    model = small(cls, Masked(), backend="torch")
    assert not model.trained_with_masks
    model.learn(3).save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    assert cls.load(tmp_path / "model").policy.trained_with_masks
    assert type(model.policy).load(tmp_path / "policy").trained_with_masks
    model.set_env(Random())
    assert not model.learn(3).trained_with_masks
