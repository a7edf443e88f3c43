import subprocess
import sys
from pathlib import Path

import pytest
from stable_baselines3 import DQN

from sb3_extras._benchmark.runs import settings
from sb3_extras._benchmark.runs.settings import zoo_settings
from sb3_extras._benchmark.runs.suite import load_suite
from sb3_extras._input.errors import InputError

CLEAN = """\
seeds: [0, 1]
variants:
  wide:
    algorithm: dqn
    settings:
      learning_rate: 0.001
      buffer_size: 20000
      policy_kwargs: {net_arch: [512, 512]}
envs:
  CartPole-v1:
    steps: 100000
    algorithms: [qrdqn, wide]
"""

TYPED = """\
# my suite
Seeds: [0, "1"]
VARIANTS:
  wide:
    Algorithm: DQN
    settings:
      Learning_Rate: 1e-3
      buffer-size: 2E4
      policy_kwargs: dict(net_arch=[512, 512])
envs:
  cartpole-V1:
    steps: 1e5
    algorithms: QR-DQN, Wide
"""


def one_env(lines, top=""):
    return f"{top}\nenvs:\n  CartPole-v1: {{steps: 100, algorithms: [dqn], {lines}}}"


def nested_calls(depth):
    return "dict(a=" * depth + "1" + ")" * depth


def many_variants(count):
    variants = {f"v{index}": {"algorithm": "dqn"} for index in range(count)}
    env = {"steps": 1, "seeds": 1000, "algorithms": list(variants)}
    return str({"variants": variants, "envs": {"CartPole-v1": env}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_typed_file_gives_the_runs_of_a_clean_one(load, encoding):
    clean = load(CLEAN)
    typed = load(TYPED.replace("\n", "\r\n").encode(encoding))
    assert [run.file for run in typed] == [run.file for run in clean]
    assert [(run.name, run.seed) for run in typed] == [
        ("qrdqn", 0),
        ("wide", 0),
        ("qrdqn", 1),
        ("wide", 1),
    ]


def test_settings_apply_from_the_zoo_to_the_variant_on_one_env(load):
    plain, variant, bare = load("""
        seeds: 1
        variants:
          changed:
            algorithm: qrdqn
            settings: {gamma: 0.5, tau: 0.5, policy_kwargs: {net_arch: [8]}}
          bare: {algorithm: qrdqn, zoo: false}
        envs:
          CartPole-v1:
            steps: 100
            algorithms: [qrdqn, changed, bare]
            settings:
              qrdqn: {gamma: 0.9, batch_size: 7}
              changed: {tau: 0.25}
    """)
    assert plain.settings["learning_rate"] == 0.0023  # the zoo's
    assert plain.settings["gamma"] == 0.9
    assert plain.settings["policy_kwargs"] == {"net_arch": [256, 256], "n_quantiles": 10}
    changes = {"gamma": 0.5, "tau": 0.25, "policy_kwargs": {"net_arch": [8], "n_quantiles": 10}}
    assert variant.settings == {**plain.settings, **changes, "batch_size": 7}
    assert bare.settings == {"policy": "MlpPolicy"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "`envs` is missing"),
        ("envs: [CartPole-v1]", "expected `name: value`"),
        ("envs:\N{NO-BREAK SPACE}{}", "no-break spaces"),
        ("envs: {", "not valid YAML"),
        ("envs: {CartPoel-v1: }", "unknown env 'CartPoel-v1'; did you mean 'CartPole-v1'"),
        ("envs: {'os:CartPole-v1': }", "unknown env"),
        ("envs: {CartPole-v1: {algorithms: dqn}}", "CartPole-v1: `steps` is missing"),
        ("envs: {CartPole-v1: {steps: 1.5, algorithms: dqn}}", "steps must be a whole number"),
        ("envs: {CartPole-v1: {steps: 9, algorithms: dnq}}", "unknown algorithm 'dnq'"),
        ("envs: {CartPole-v1: {steps: 9, algorithms: [dqn, DQN]}}", "'dqn' appears twice"),
        (one_env("sedes: 3"), "did you mean 'seeds'"),
        (one_env("seeds: [1, 1]"), "1 appears twice"),
        (one_env("seeds: [-1]"), "a seed must be"),
        (one_env("seeds: 20240101"), "seeds must be a whole number from 1 to 1,000"),
        (one_env(f"seeds: {[*range(1001)]}"), "number of seeds must be"),
        (one_env("seeds: [4294967296]"), "a seed must be"),
        (one_env("evaluations: 1e9"), "evaluations must be a whole number from 1 to 10,000"),
        (one_env("final_episodes: 1e9"), "final_episodes must be"),
        (one_env("settings: {dqn: {n_envs: 1e9}}"), "n_envs must be .* to 10,000"),
        (one_env("settings: {dqn: {Batch-Size: 1e9}}"), "limit for batch_size"),
        (one_env("settings: {dqn: {policy_kwargs: {NetArch: [1e6]}}}"), "limit for net_arch"),
        (one_env(f"settings: {{dqn: {{policy_kwargs: {nested_calls(150)}}}}}"), "50 levels"),
        (one_env(f"settings: {{dqn: {{policy_kwargs: {nested_calls(5000)}}}}}"), "cannot read"),
        (many_variants(101), "100,000 runs"),
        ("envs: " + "[" * 5000, "50 levels"),
        (one_env("steps: 5"), "'steps' appears twice in the mapping that starts on line 3"),
        (one_env("settings: {sac: {gamma: 1}}"), "'sac', which is not in `algorithms`"),
        (one_env("settings: {dqn: {gama: 1}}"), "dqn: unknown setting 'gama'"),
        (one_env("settings: {dqn: {policy_kwargs: {netarc: [1]}}}"), "did you mean 'net_arch'"),
        (one_env("settings: {dqn: {optimize_memory_usage: flase}}"), "must be true or false"),
        (one_env("settings: {dqn: {n_timesteps: 5}}"), "n_timesteps cannot be set"),
        (one_env("settings: {dqn: {env_wrapper: a.B}}"), "a suite is data"),
        (one_env("", top="variants: {DQN: {algorithm: sac}}"), "name of its own"),
        (one_env("", top="variants: {mine: {zoo: false}}"), "`algorithm` is missing"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    "value",
    ["\"dict(net_arch=open('PATH', 'w'))\"", "!!python/object/apply:open ['PATH', 'w']"],
)
def test_a_suite_is_never_evaluated(load, tmp_path, value):
    marker = tmp_path / "marker"
    value = value.replace("PATH", marker.as_posix())
    with pytest.raises(InputError):
        load(one_env(f"settings: {{dqn: {{policy_kwargs: {value}}}}}"))
    assert not marker.exists()


def test_a_changed_default_or_zoo_entry_changes_the_result_file(load, monkeypatch):
    def file():
        return load(one_env("seeds: 1"))[0].file

    files = [file()]
    assert file() == files[0]
    monkeypatch.setitem(settings._zoo_entries("dqn")["CartPole-v1"], "gamma", 0.5)
    files.append(file())
    for cls in (DQN, DQN.policy_aliases["MlpPolicy"]):
        monkeypatch.setattr(cls.__init__, "__defaults__", (123, *cls.__init__.__defaults__[1:]))
        files.append(file())
    assert len(set(files)) == 4


def test_the_zoos_settings_are_read_without_importing_it():
    code = (
        "import sys; from sb3_extras._benchmark.runs.settings import zoo_settings;"
        "assert zoo_settings('dqn', 'Acrobot-v1')['batch_size'] == 128;"
        "assert 'rl_zoo3' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("suite", "count"),
    [
        ("quick", 10),
        ("standard", 140),
        ("ablation", 70),
        ("defaults", 60),
        ("full", 250),
        ("strong", 15),
        ("strong-long", 15),
        ("bodies", 15),
        ("control-large", 6),
        ("small-tasks", 70),
    ],
)
def test_built_in_suites_load_with_our_zoo_entries(suite, count):
    assert len({run.file for run in load_suite(suite).runs}) == count


@pytest.mark.parametrize(("suite", "count"), [("minatar", 15), ("minatar-ablation", 3)])
def test_the_suites_for_minatar_have_the_zoo_s_setting(suite, count):
    runs = [run for run in load_suite(suite).runs if run.name == "per_dqn_strong"]
    assert len(runs) == count
    for run in runs:
        entry = zoo_settings("per_dqn", run.env)
        del entry["env_kwargs"]
        assert run.settings == entry


def test_stock_gets_the_same_shared_settings_as_ours_in_its_comparison():
    ours = {run.env: run for run in load_suite("standard").runs if run.name == "per_dqn"}
    copies = load_suite(str(Path(__file__).parents[2] / "results" / "same-settings.yml")).runs
    assert copies
    for run in copies:
        stock, own = (
            each.defaults | each.defaults.get("open_values", {}) | each.settings
            for each in (run, ours[run.env])
        )
        own["policy_kwargs"] = {"net_arch": own["policy_kwargs"]["net_arch"]}
        assert {name: own[name] for name in stock} == stock


def test_the_example_in_the_docs(load):
    page = (Path(__file__).parents[2] / "docs" / "benchmark.md").read_text(encoding="utf-8")
    runs = {run.name: run for run in load(page.split("```yaml")[1].split("```")[0])}
    assert runs["uniform"].settings == {**runs["per_dqn"].settings, "prioritized_replay": False}
    assert runs["dqn"].settings["policy_kwargs"] == {"net_arch": [64, 64]}
    assert runs["dqn_defaults"].settings == {"policy": "MlpPolicy"}


SEEDS_APART = """
variants: {wide: {algorithm: acoff}, deep: {algorithm: acoff}}
envs: {CartPole-v1: {steps: 100, algorithms: [dqn, acoff, wide, deep]}}
seeds: """


def test_a_variant_has_its_own_seeds_or_its_algorithms_or_the_others(load):
    runs = load(SEEDS_APART + "{ACOff: [10, 11], deep: [7], Others: 1}")
    expected = [("dqn", 0), ("acoff", 10), ("wide", 10), ("deep", 7), ("acoff", 11), ("wide", 11)]
    assert [(run.name, run.seed) for run in runs] == expected


@pytest.mark.parametrize(
    ("seeds", "message"), [("{acoff: 2}", "none for 'dqn'"), ("{acof: 2}", "did you mean 'acoff'")]
)
def test_seeds_that_leave_an_algorithm_out_are_refused(load, seeds, message):
    with pytest.raises(InputError, match=message):
        load(SEEDS_APART + seeds)
