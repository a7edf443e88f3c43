"""Files that were stored with any release open, whole, in this one."""

import json
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.support import each_class

FORMATS = sorted((Path(__file__).parent / "fixtures").glob("format*"))
each_format = pytest.mark.parametrize("root", FORMATS, ids=lambda path: path.name)


def test_every_format_has_its_fixtures():
    assert [path.name for path in FORMATS] == ["format1"]


@each_format
@each_class
def test_model_and_buffer(root, cls):
    folder = root / cls.__name__
    expected = json.loads((folder / "expected.json").read_text())
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # SB3 only warns of what it cannot unpickle.
        model = cls.load(folder / "model", expected["env"])
    actions, _ = model.predict(np.float32(expected["observations"]), deterministic=True)
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    model.load_replay_buffer(folder / "buffer")
    buffer = model.replay_buffer
    assert buffer.observations[:, 0].tolist() == expected["observations"]
    assert buffer.rewards.tolist() == expected["rewards"]
    assert list(getattr(buffer, "priorities", [])) == expected["priorities"]
    assert model.learn(10, reset_num_timesteps=False)._n_updates > expected["updates"]


@each_format
@each_class
def test_checkpoint(root, cls, tmp_path):
    shutil.copy(root / cls.__name__ / "checkpoint.zip", tmp_path)
    expected = json.loads((root / cls.__name__ / "expected.json").read_text())
    model = cls.resume(tmp_path, expected["env"])
    assert model.num_timesteps == 40
    assert model.replay_buffer.observations[16:, 0].tolist() == expected["observations"][16:]


@each_format
def test_image_buffer(root):
    buffer = pickle.loads((root / "images.pkl").read_bytes())
    frames = np.arange(4 * 144).astype(np.uint8).reshape(4, 12, 12)
    np.testing.assert_array_equal(buffer.observations["image"][0, 0], frames[:2])
    np.testing.assert_array_equal(buffer.next_observations["image"][1, 0], frames[2:])
