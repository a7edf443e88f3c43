"""Settings files as people type and save them."""

import os
from pathlib import Path

import gymnasium as gym
import pytest
import torch
import yaml
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_extras import ACOff

CLEAN = """\
default:
  n_timesteps: 7
  policy: MlpPolicy
CartPole-v1:
  n_timesteps: 20
  policy: MlpPolicy
  n_envs: 2
  buffer_size: 1000
  learning_rate: 0.001
  normalize: false
  optimize_memory_usage: false
  policy_kwargs: {net_arch: [10]}
  env_kwargs: {max_episode_steps: 100}
"""
TRAIN = "train --env CartPole-v1 --eval-freq -1 --verbose 0"


def saved_settings(algo, env="CartPole-v1"):
    return dict(yaml.unsafe_load(Path(f"logs/{algo}/{env}_1/{env}/config.yml").read_text()))


@pytest.mark.parametrize("algo", ["per_dqn", "dqn"])
@pytest.mark.parametrize(
    ("name", "encoding", "changes"),
    [
        ("zoo.yml", "utf-8", {": 20": ": 2e1", "1000": "1E3", "[10]": "[1e1]", "100}": "1e2}"}),
        ("zoo.yml", "utf-8", {"1000": "!!float 1e3", "envs: 2": "envs: 2.0", "0.001": "1e-3"}),
        ("zoo.YML", "utf-16", {"\n": "\r\n"}),
        ("zoo.txt", "utf-8-sig", {"default:": "default: # a\N{NO-BREAK SPACE}note"}),
        ("zoo.yml", "utf-8", {"CartPole": "cartpole", "buffer_size": "Buffer-Size", "Mlp": "mlp"}),
        ("zoo.yml", "utf-8", {"false": '"false"', "1000": "'1000'"}),
        ("zoo.yml", "utf-8", {"  policy: MlpPolicy\n": "  noise_type: None\n  frame_stack:\n"}),
    ],
)
def test_a_typed_file_trains_as_the_clean_one(algo, name, encoding, changes, run):
    text = CLEAN
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    Path(name).write_bytes(text.encode(encoding))
    run(f"{TRAIN} --algo {algo} -c {name}")
    assert saved_settings(algo) == yaml.safe_load(CLEAN)["CartPole-v1"]
    model, *_ = load_from_zip_file(f"logs/{algo}/CartPole-v1_1/CartPole-v1.zip")
    assert (model["_total_timesteps"], model["buffer_size"], model["n_envs"]) == (20, 1000, 2)
    assert not list(Path("logs").rglob("vecnormalize.pkl"))


def entry(lines):
    return f"default: {{n_timesteps: 5, {lines}}}"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no entries"),
        ("# nothing yet", "no entries"),
        ("- default", "expected `name: value`"),
        ("default:\nn_timesteps: 5", "the entry is empty"),
        (CLEAN + "gamma: 0.5", "gamma stands outside any entry"),
        (CLEAN + "  n_envs: 3", "'n_envs' appears twice"),
        (CLEAN + "  N-envs: 3", "'n_envs' appears twice"),
        (CLEAN + "CartPole-v1: {}", "'CartPole-v1' appears twice"),
        (CLEAN + "cartpole-v1: {}", "both entries for CartPole-v1"),
        (CLEAN.replace("CartPole-v1", "CartPole"), "'CartPole' is no registered env"),
        (CLEAN.replace("CartPole", "CartPoel"), "'CartPoel-v1' is no registered env"),
        (CLEAN.replace("  n_envs", "\tn_envs"), "not valid YAML on line 7"),
        ("Acrobot-v1: {n_timesteps: 5}", "no entry 'CartPole-v1' or 'default'"),
        ("default: {policy: MlpPolicy}", "n_timesteps is missing"),
        ("default:\n  n_timesteps: 100,000", "n_timesteps must be a whole number"),
        (entry("gama: 0.9"), "did you mean 'gamma'"),
        (entry("dueling: true"), "dueling belongs in policy_kwargs"),
        (entry("seed: 1"), "pass --seed"),
        (entry("n_envs: 1e9"), "n_envs must be a whole number from 1 to 10,000"),
        (entry("normalize: flase"), "normalize must be true, false or a mapping"),
        (entry("normalize: {norm_obs: flase}"), "norm_obs must be true or false"),
        (entry("noise_type: normal"), "noise_type and noise_std go together"),
        (entry("gamma: 2"), "gamma must be"),
        (entry("policy_kwargs: 'dict(net_arch=[8'"), "SyntaxError"),
        (entry("env_wrapper: nowhere.Wrapper"), "No module named 'nowhere'"),
        ("[" * 5000, "levels of nesting"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(text, cause, refusal):
    Path("zoo.yml").write_text(text)
    (line,) = refusal(f"{TRAIN} --algo per_dqn -c zoo.yml").splitlines()
    assert "zoo.yml" in line and cause in line
    assert not list(Path("logs").glob("*/*"))


def test_a_missing_file_and_a_misspelt_switch_of_stock(refusal):
    assert "zoo.yml: cannot be read" in refusal(f"{TRAIN} --algo acoff -c zoo.yml")
    Path("zoo.yml").write_text(entry("optimize_memory_usage: flase"))
    assert "must be true or false" in refusal(f"{TRAIN} --algo dqn -c zoo.yml")
    assert os.listdir() == ["zoo.yml"]


def test_verbose_2_shows_the_traceback(run):
    Path("zoo.yml").write_text(entry("policy_kwargs: undefined"))
    with pytest.raises(NameError):
        run(f"{TRAIN} --algo acoff -c zoo.yml --verbose 2")


def test_what_the_zoo_reads_still_works(run, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("zoo.yml").write_text("""
        gamma: &gamma 0.5
        CartPole-v0: &short {n_timesteps: 4, gamma: *gamma}
        nets: &nets {policy_kwargs: "dict(net_arch=[4] * 2, activation_fn=nn.Tanh)"}
        default:
          <<: [*short, *nets]
          normalize: "{'norm_obs': True}"
    """)
    Path("zoo_settings.py").write_text(
        "from torch import nn\nhyperparams = {'default': dict(n_timesteps=4, gamma=0.5, "
        "policy_kwargs=dict(net_arch=[4, 4], activation_fn=nn.Tanh))}"
    )
    for number, source in enumerate(["zoo.yml", "zoo_settings.py", "zoo_settings"], 1):
        run(f"{TRAIN} --algo acoff -c {source}")
        model = ACOff.load(f"logs/acoff/CartPole-v1_{number}/CartPole-v1.zip")
        assert model.gamma == 0.5
        assert model.policy_kwargs == {"net_arch": [4, 4], "activation_fn": torch.nn.Tanh}
    assert Path("logs/acoff/CartPole-v1_1/CartPole-v1/vecnormalize.pkl").exists()


def test_quoted_text_for_the_env_stays_text(run, monkeypatch):
    given = {}
    spec = gym.envs.registration.EnvSpec(
        "Named-v0", lambda **kwargs: given.update(kwargs) or gym.make("CartPole-v1")
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    Path("zoo.yml").write_text(entry("env_kwargs: {a: '1e5', b: 'false', c: 1e5}"))
    run(f"{TRAIN} --algo acoff -c zoo.yml --env Named-v0")
    assert given == {"a": "1e5", "b": "false", "c": 100_000}


@pytest.mark.parametrize("algo", ["acoff", "per_dqn", "dqn"])
def test_dict_observations_without_an_entry_train(algo, run, refusal):
    line = f"train --algo {algo} --env ZooBits-v0 --gym-packages tests.zoo.zoo_helpers -n 8"
    run(line)
    assert saved_settings(algo, "ZooBits-v0")["policy"] == "MultiInputPolicy"
    assert "must use `MultiInputPolicy`" in refusal(f"{line} -params policy:'MlpPolicy'")


def test_the_zoos_own_entries_are_read_as_the_zoo_reads_them():
    import rl_zoo3

    from sb3_extras.zoo import _entry, _settings_file

    files = sorted(Path(rl_zoo3.__file__).with_name("hyperparams").glob("*.yml"))
    assert len(files) > 10
    for file in (file for file in files if file.stem in rl_zoo3.ALGOS):
        cls, expected = rl_zoo3.ALGOS[file.stem], yaml.safe_load(file.read_text())
        for name, typed in _settings_file.read_entries(str(file)).items():
            if (file.stem, name) == ("ppo_lstm", "default"):  # names a policy that its class lacks
                continue
            found = _entry.with_proper_values(_entry.with_proper_keys(typed, cls), cls)
            assert found == expected[name], (file.name, name)
