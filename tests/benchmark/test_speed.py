import importlib.util
import io
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console
from stable_baselines3 import DQN, HerReplayBuffer
from torch import nn, optim

from sb3_extras import PERDQN, ACOff, Batch
from sb3_extras._benchmark.speed import changes, command, contest
from sb3_extras._benchmark.speed.checkout import Checkout, read_checkout
from sb3_extras._benchmark.speed.rltools_peer import rltools_settings
from sb3_extras._benchmark.speed.tables import speed_up, table_of
from sb3_extras._benchmark.speed.worker import make_env, microseconds_per_step
from sb3_extras._benchmark.speed.workloads import (
    LEARNING_STARTS,
    WORKLOADS,
    Workload,
    build_ours,
    settings_for,
)
from tests.support import PLAIN_POLICY

STORED = Path(__file__).parents[2] / "results" / "speed"
TINY = Workload("CartPole-v1", "DQN", "PERDQN", 8, 8, steps_per_round=8, buffer_size=1000)

# Another checkout, which has only the public class and notes how far it has trained.
OTHER_PACKAGE = """
from dataclasses import replace
from pathlib import Path
from stable_baselines3 import DQN

class PERDQN(DQN):
    def __init__(self, policy_kwargs, **settings):
        super().__init__(policy_kwargs={"net_arch": policy_kwargs["net_arch"]}, **settings)

    def learn(self, *args, **kwargs):
        super().learn(*args, **kwargs)
        Path(__file__).with_name("steps").write_text(str(self.num_timesteps))
"""


def rows(part, figures):
    console = Console(file=io.StringIO(), width=200)
    console.print(table_of(part, figures))
    lines = [line.split("│")[1:-1] for line in console.file.getvalue().splitlines()]
    return {cells[0].strip(): [cell.strip() for cell in cells[1:]] for cells in lines if cells}


def package_in(folder, text=""):
    (folder / "sb3_extras").mkdir(parents=True)
    (folder / "sb3_extras" / "__init__.py").write_text(text)
    return folder


def installed(monkeypatch, *peers):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: name in peers if name in ("sbx", "rltools") else find(name, *rest),
    )


def test_a_speed_up_is_the_median_of_each_rounds_ratio():
    assert speed_up([10, 40, 90], [5, 4, 30]) == 3


def test_the_table_gives_our_share_of_the_other_checkouts_speed():
    label = "[bold]checkout[/x] :smile:"
    table = rows("W1", {"stock": [900, 1800], label: [90, 180], "fused": [100, 200]})
    assert table[label] == ["135.0", "90.0 to 180.0", "10.00", "90%"]
    assert table["fused"][2:] == ["9.00", "100%"]


def test_a_run_with_a_callback_is_compared_with_stock_s_with_one():
    figures = {"stock": [900], "fused": [100], "fused, callback": [200], "stock, callback": [1000]}
    assert rows("W1", figures)["fused, callback"][2] == "5.00"


def test_two_runs_at_once_are_timed_both_ways():
    figures = contest.time_two_at_once(TINY, warm_up=0, rounds=2)
    assert [len(times) for times in figures.values()] == [2, 2]


def test_the_table_of_changes_pairs_ours_with_stock():
    figures = {"ELU: ACOff": [100, 200], "ELU: SAC": [600, 1600]}
    figures |= {"ELU: PERDQN": [50, 50], "ELU: DQN": [100, 100]}
    assert rows("changes", figures) == {
        "ELU: ACOff / SAC": ["150", "1,100", "7.00", "6.00 to 8.00"],
        "ELU: PERDQN / DQN": ["50", "100", "2.00", "2.00 to 2.00"],
    }


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def test_stored_results_still_make_a_table(path):
    result = json.loads(path.read_text())
    figures_per_row = 2 if result["part"] == "changes" else 1
    assert len(rows(result["part"], result["figures"])) * figures_per_row == len(result["figures"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["W0"], "unknown part 'W0'"),
        (["W10", "--beside", "."], "--beside applies only to W1"),
        (["--rounds", "0"], "--rounds must be at least 1"),
        (["--warm-up", "-1"], "at least 0"),
        (["--peer-warm-up", "-1"], "at least 0"),
        (["--beside", "missing"], "'missing' holds no sb3_extras package"),
        (["replay", "--beside", "."], "--beside applies only to W1"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(package_in(tmp_path))
    with pytest.raises(SystemExit, match="2"):
        command.main(arguments)
    assert message in capsys.readouterr().err


def test_a_checkout_is_labelled_by_its_own_commit(tmp_path):
    def git(*arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", *who, *arguments], cwd=tmp_path, text=True).strip()

    assert read_checkout(str(package_in(tmp_path))).label == "other checkout"
    git("init")
    git("add", ".")
    git("commit", "--no-gpg-sign", "-m", "First")
    label = f"checkout {git('rev-parse', '--short', 'HEAD')}"
    assert read_checkout(str(tmp_path)).label == label
    assert read_checkout(str(package_in(tmp_path / "inner"))).label == "other checkout"
    (tmp_path / "sb3_extras" / "__init__.py").write_text("# Edited.")
    assert read_checkout(str(tmp_path)).label == f"{label}, edited"


def test_another_checkout_runs_its_own_code_and_trains_as_long(tmp_path, monkeypatch):
    installed(monkeypatch)
    monkeypatch.setitem(WORKLOADS, "W1", tiny := replace(TINY, has_callback=True))
    other = package_in(tmp_path / "other", OTHER_PACKAGE)
    flags = ["--warm-up", "210", "--rounds", "2", "--beside", str(other), "--out", str(tmp_path)]
    assert command.main(["W1", *flags]) == 0

    text = (tmp_path / "W1.json").read_text()
    result = json.loads(text)
    assert str(tmp_path) not in text
    assert [*result] == ["format", "part", "machine", "warm_up", "figures"]
    for name in ("torch", "stock", "other checkout", "fused", "fused, callback", "stock, callback"):
        assert len(result["figures"][name]) == 2
    turns = [each for each in contest.contestants_of(tiny, None).values() if each.library == "ours"]
    ours = 210 + 2 * sum(each.lead_in + each.steps for each in turns)
    assert int((other / "sb3_extras" / "steps").read_text()) == ours


def test_a_broken_checkout_is_reported(tmp_path, monkeypatch, capfd):
    broken = Checkout(package_in(tmp_path, "raise ImportError('half installed')"), "broken")
    alone = {"broken": contest.Contestant("beside", 8, [0])}
    monkeypatch.setattr(contest, "contestants_of", lambda *_: alone)
    assert command.main(["W1", "--beside", str(broken.folder)]) == 1
    errors = capfd.readouterr().err
    assert "half installed" in errors
    assert "W1 stopped" in errors


def test_peers_take_part_only_where_they_are_installed_and_apply(monkeypatch):
    def with_peer(peer):
        entered = {name: contest.contestants_of(w, None) for name, w in WORKLOADS.items()}
        return [name for name in entered if any(each.startswith(peer) for each in entered[name])]

    installed(monkeypatch)
    assert with_peer("rltools") == with_peer("sbx") == []
    installed(monkeypatch, "rltools", "sbx")
    assert with_peer("rltools") == ["W3", "W4", "W5"]
    assert with_peer("sbx") == ["W1", "W2", "W3", "W4", "W5", "W6", "W9", "W10", "W11"]


@pytest.mark.parametrize("name", ["W3", "W5"])
def test_rltools_gets_the_settings_of_our_model(name):
    model, theirs = build_ours(WORKLOADS[name]), rltools_settings(WORKLOADS[name], "rltools")
    for network in ("ACTOR", "CRITIC"):
        hidden = [theirs[f"{network}_HIDDEN_DIM"]] * (theirs[f"{network}_NUM_LAYERS"] - 1)
        assert hidden == model.policy.net_arch
        assert theirs[f"{network}_BATCH_SIZE"] == model.batch_size
    assert theirs["ACTOR_TRAINING_INTERVAL"] == getattr(model, "policy_delay", 1)
    assert theirs["force_blas"]
    assert not theirs["enable_evaluation"]


@pytest.mark.parametrize("name", ["W7", "W8"])
def test_on_frames_stock_gets_our_default_network(name):
    pytest.importorskip(WORKLOADS[name].game_package)
    env = make_env(WORKLOADS[name].env)
    stock = DQN(env=env, **settings_for(WORKLOADS[name], env) | {"buffer_size": 10})
    ours = build_ours(WORKLOADS[name], policy_kwargs=PLAIN_POLICY[PERDQN], buffer_size=10)
    assert [p.shape for p in ours.q_net.parameters()] == [p.shape for p in stock.q_net.parameters()]


def test_a_game_that_is_not_installed_is_left_out_or_refused(monkeypatch, capsys):
    monkeypatch.setitem(WORKLOADS, "W7", replace(WORKLOADS["W7"], game_package="no_such_game"))
    assert "W7" not in command._parse([]).parts
    with pytest.raises(SystemExit, match="2"):
        command.main(["W7"])
    assert "W7 needs its game" in capsys.readouterr().err


def test_a_model_that_skips_updates_is_not_timed():
    model = build_ours(TINY).learn(LEARNING_STARTS + 2)
    model.learning_starts += 6
    with pytest.raises(RuntimeError, match="made 4 updates in 8 steps"):
        microseconds_per_step(model, 8)


def test_a_change_that_falls_back_to_torch_is_not_timed(monkeypatch):
    monkeypatch.setattr(changes, "_OUR_STEPS", 2)
    monkeypatch.setattr(changes, "_STOCK_STEPS", 2)
    unrecorded = changes.Change("own loss", subclass=changes.USER.OwnLoss)
    with pytest.raises(RuntimeError, match="own loss: ACOff did not run fused"):
        changes.time_change(unrecorded, warm_up=0, rounds=1)


@pytest.mark.parametrize("name", ["own extractor", "own network", "own loss"])
def test_the_users_code_is_not_taken_for_the_packages(name):
    (change,) = (each for each in changes.CHANGES if each.name == name)
    model = changes.build(change, ours=True)
    model.backend = "auto"
    assert model.active_backend == "torch"


def networks(model):
    return [model.q_net] if hasattr(model, "q_net") else [model.actor, model.critic]


def has_layer(kind):
    return lambda model: all(any(type(m) is kind for m in n.modules()) for n in networks(model))


def has_optimizer(kind, **options):
    def check(model):
        owners = [model.policy] if hasattr(model, "q_net") else networks(model)
        return all(
            type(owner.optimizer) is kind and options.items() <= owner.optimizer.defaults.items()
            for owner in owners
        )

    return check


def is_frozen(model):
    return [sum(not p.requires_grad for p in n.parameters()) for n in networks(model)] == [2, 4]


def is_shared(model):
    first, second = model.critic.q_networks
    trained = {*model.critic.optimizer.param_groups[0]["params"]}
    return first[0].weight is second[0].weight and trained == {*model.critic.parameters()}


def has_own_loss(model):
    if not isinstance(model, ACOff):
        return type(model).__name__ == "SAC"
    batch = model.replay_buffer.sample(4)
    noise = batch.actions.new_ones(4, 8, 1).cumsum(1) / 8
    batch = Batch(batch.observations, *[None] * 5, actor_noise=noise)
    return model.actor_loss(batch) > ACOff.actor_loss(model, batch)


def is_distributional(model):
    if hasattr(model, "n_quantiles"):
        return model.n_quantiles == 51
    return model.policy.noisy and model.policy.n_atoms == 51


IS_APPLIED = {
    "ELU": has_layer(nn.ELU),
    "GELU": has_layer(nn.GELU),
    "SiLU": has_layer(nn.SiLU),
    "dropout": has_layer(nn.Dropout),
    "AdamW": has_optimizer(optim.AdamW),
    "frozen parameters": is_frozen,
    "shared parameters": is_shared,
    "own extractor": has_layer(changes.USER.OwnExtractor),
    "own network": has_layer(changes.USER.Residual),
    "own loss": has_own_loss,
    "noisy, categorical": is_distributional,
    "HER": lambda model: isinstance(model.replay_buffer, HerReplayBuffer),
    "RMSprop": has_optimizer(optim.RMSprop),
    "SGD with momentum": has_optimizer(optim.SGD, momentum=0.9),
}


@pytest.mark.parametrize("change", changes.CHANGES, ids=lambda c: f"{c.name}-{c.workload.ours}")
def test_each_change_is_made_to_both_sides(change):
    ours, stock = (changes.build(change, ours=side) for side in (True, False))
    for model in (ours, stock):
        model.learn(LEARNING_STARTS + 2)
        assert IS_APPLIED[change.name](model)
        assert (model.batch_size, model.policy.net_arch) == (128, [64, 64])
        assert model.logger.name_to_value["train/n_updates"] == 2
    assert type(stock).__name__ == change.workload.stock
    assert ours.active_backend == "fused"
