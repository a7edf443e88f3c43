"""Files that were stored with any release open, whole, in this one."""

import base64
import io
import json
import pickle
import re
import shutil
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_extras import OUDDPG, _migrations
from sb3_extras._acting.exploration import CorrelatedNoise
from sb3_extras._saving import callbacks
from sb3_extras._saving.model_file import MODEL_FORMAT
from scripts.make_fixtures import (
    MODELS,
    POLICIES,
    RUNS,
    SINCE_FORMAT_2,
    SINCE_FORMAT_3,
    actions_of,
    make_env,
    new_model,
    values_of,
    write_missing,
)
from tests.support import learner_state

FORMATS = sorted((Path(__file__).parent / "fixtures").glob("format*"))
LATER_THAN = {"format1": SINCE_FORMAT_2 | SINCE_FORMAT_3, "format2": SINCE_FORMAT_3}
each_format = pytest.mark.parametrize("root", FORMATS, ids=lambda path: path.name)


def each_of(recipes):
    cases = [
        pytest.param(root / name, *recipe, id=f"{root.name}-{name}")
        for root in FORMATS
        for name, recipe in recipes.items()
        if Path(name).name not in LATER_THAN.get(root.name, ())
    ]
    return pytest.mark.parametrize(("folder", "cls", "env", "options"), cases)


def among_policies(recipes):
    return {f"policies/{name}": recipe for name, recipe in recipes.items()}


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def assert_acts_as_it_did(actor, folder, in_reward_units=True):
    expected = expected_in(folder)
    if isinstance(observations := expected["observations"], dict):
        observations = {key: np.float32(values) for key, values in observations.items()}
    else:
        observations = np.float32(observations)
    actions = actions_of(actor, observations, expected.get("action_masks"))
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)
    if "values" in expected:  # Since format 2.
        policy = getattr(actor, "policy", actor)
        values = values_of(policy, observations, expected["stored_actions"])
        scale = expected["reward_scale"] if in_reward_units else 1
        np.testing.assert_allclose(values * scale, expected["values"], rtol=1e-4, atol=1e-5)


def test_every_format_has_its_fixtures():
    assert [path.name for path in FORMATS] == [f"format{n + 1}" for n in range(MODEL_FORMAT)]


@each_of(RUNS)
def test_model_and_buffer(folder, cls, env, options):
    expected = expected_in(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # SB3 only warns of what it cannot unpickle.
        model = cls.load(folder / "model", env)
    assert_acts_as_it_did(model, folder)
    model.load_replay_buffer(folder / "buffer")
    buffer = model.replay_buffer
    assert buffer.observations[:, 0].tolist() == expected["observations"]
    assert buffer.rewards.tolist() == expected["rewards"]
    assert list(getattr(buffer, "priorities", [])) == expected["priorities"]
    assert model.learn(10, reset_num_timesteps=False)._n_updates > expected["updates"]


@each_of(among_policies(MODELS))
def test_a_model_acts_as_it_did_and_trains_on(folder, cls, env, options):
    model = cls.load(folder / "model", make_env(env), backend="torch", weights_only=True)
    assert_acts_as_it_did(model, folder)
    before = torch.nn.utils.parameters_to_vector(model.policy.parameters())
    model.learn(8, reset_num_timesteps=False)
    after = torch.nn.utils.parameters_to_vector(model.policy.parameters())
    assert after.isfinite().all() and not torch.equal(before, after)


SHAPING = ("layer_norm", "batch_norm", "actor_layer_norm", "averaged", "n_atoms", "fit_atoms")
SHAPING += ("output_per_action", "tabular")


@each_of(RUNS | among_policies(MODELS))
def test_a_model_acts_as_it_did_through_load_and_set_parameters(folder, cls, env, options):
    for weights_only in (False, True):
        assert_acts_as_it_did(cls.load(folder / "model", weights_only=weights_only), folder)
    model = new_model(cls, env, options | {"seed": 1})
    built = cls.load(folder / "model")._architecture
    if any(model._architecture[name] != built[name] for name in SHAPING if name in built):
        before = learner_state(model)  # Today's defaults build other networks.
        with pytest.raises(ValueError, match=rf"Use {cls.__name__}\.load"):
            model.set_parameters(folder / "model")
        torch.testing.assert_close(learner_state(model), before, rtol=0, atol=0)
        shapes = {name: built[name] for name in (*SHAPING, "v_min", "v_max") if name in built}
        shapes |= options.get("policy_kwargs", {})
        model = new_model(cls, env, options | {"seed": 1, "policy_kwargs": shapes})
    model.set_parameters(folder / "model")
    assert_acts_as_it_did(model, folder)


@each_of(among_policies(POLICIES | MODELS))
def test_a_policy_acts_as_it_did(folder, cls, env, options):
    unpickled = torch.load(folder / "pickled.pt", weights_only=False)
    for policy in (unpickled, pickle.loads(pickle.dumps(unpickled))):
        assert_acts_as_it_did(policy, folder, in_reward_units=False)
    assert_acts_as_it_did(type(unpickled).load(folder / "saved.pt"), folder)


def test_a_program_that_has_not_imported_us_finds_the_old_modules():
    program = "import pickle, sys; pickle.loads(sys.stdin.buffer.read())"
    named = b"csb3_extras._common.normalizer\nRunningMoments\n."
    subprocess.run([sys.executable, "-c", program], input=named, check=True)


class CompareWithFile(BaseCallback):
    """Just before the first step, the model holds what plain torch reads from the checkpoint."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.adam_steps = folder, {}

    def _on_training_start(self):
        with zipfile.ZipFile(self.folder / "checkpoint.zip") as archive:
            names = [name for name in archive.namelist() if name.endswith(".pth")]
            stored = {name[:-4]: torch.load(io.BytesIO(archive.read(name))) for name in names}
        for name, parameter in self.model.policy.named_parameters():
            assert torch.equal(parameter, stored["policy"][name]), name
        live = self.model.get_parameters()
        for name in (name for name in stored if name.endswith("optimizer")):
            torch.testing.assert_close(live[name]["state"], stored[name]["state"], rtol=0, atol=0)
            if stored[name]["state"]:  # A preset may not use a network.
                self.adam_steps[name] = stored[name]["state"][0]["step"]
        assert_acts_as_it_did(self.model, self.folder)

    def _on_step(self):
        return True


@each_of(RUNS)
def test_checkpoint(folder, cls, env, options, backend, tmp_path):
    shutil.copy(folder / "checkpoint.zip", tmp_path)
    expected, comparison = expected_in(folder), CompareWithFile(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # Such as that the env cannot be restored.
        if gym.__version__.startswith("1.1."):  # Its spaces have other attributes than the files'.
            warnings.filterwarnings("ignore", ".*cannot be restored for certain.*observation_space")
        model = cls.resume(tmp_path, env, comparison, backend=backend)
    assert model.num_timesteps == 40
    assert model.replay_buffer.observations[16:, 0].tolist() == expected["observations"][16:]
    shown = model.stored_demonstrations()
    assert (shown and shown.observations.tolist()) == expected.get("demonstrations")
    assert (model.demonstration_share, model.bc_coef) == (0.5, expected.get("bc_coef", 1))
    assert comparison.adam_steps
    for name, step in comparison.adam_steps.items():
        assert model.get_parameters()[name]["state"][0]["step"] > step > 0


def test_a_zoo_run_s_evaluator_of_format_2_goes_on():
    generator, evaluator = np.random.default_rng(5), EvalCallback(make_vec_env("CartPole-v1"))
    stored = {"evaluations_timesteps": [140], "generators": [generator.bit_generator.state]}
    run = _migrations.checkpoint_run({"env": {}}, {"_zoo_run": {"evaluators": [stored]}})
    callbacks.restore(evaluator, run["callbacks"], 150, 1)
    assert evaluator.evaluations_timesteps == [140]
    assert evaluator.eval_env.reset()[0] == pytest.approx(generator.uniform(-0.05, 0.05, 4))


@each_format
def test_a_noise_is_of_today_s_class_and_not_of_the_file_s_copy(root):
    assert type(OUDDPG.load(root / "OUDDPG" / "model").action_noise) is CorrelatedNoise


@each_format
def test_image_buffer(root):
    buffer = pickle.loads((root / "images.pkl").read_bytes())
    frames = np.arange(4 * 144).astype(np.uint8).reshape(4, 12, 12)
    np.testing.assert_array_equal(buffer.observations["image"][0, 0], frames[:2])
    np.testing.assert_array_equal(buffer.next_observations["image"][1, 0], frames[2:])


def pickles_in(content):
    """With those in an archive's members, and those that SB3 keeps in JSON."""
    if not content.startswith(b"PK"):
        return [content]
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    encoded = re.findall(rb'":serialized:": "(.*?)"', members.pop("data", b""))
    nested = [each for member in members.values() for each in pickles_in(member)]
    return [*map(base64.b64decode, encoded), *nested]


def modules_named_in(root):
    contents = [file.read_bytes() for file in root.rglob("*.*")]
    pickles = b"\n".join(each for content in contents for each in pickles_in(content))
    return set(re.findall(rb"sb3_extras(?:\.\w+)+", pickles))


def test_new_files_name_no_module_that_the_release_s_do_not(tmp_path):
    """A module that a file names can never move."""
    write_missing(tmp_path)
    named = modules_named_in(tmp_path)
    assert named >= {b"sb3_extras.acoff.policies", b"sb3_extras._replay.uniform"}
    assert not any(name.startswith(b"sb3_extras._common") for name in named)
    assert named - modules_named_in(FORMATS[-1]) == set()
