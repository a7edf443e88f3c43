"""Which backend runs, and that a recording never goes stale."""

import copy
import functools

import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn
from torch.profiler import ProfilerActivity, profile

from sb3_extras import OUDDPG, PERDQN, ACOff, DelayedTD3
from sb3_extras._tape.support import ACTIVATIONS
from tests.support import (
    BOX,
    DISCRETE,
    At,
    Masked,
    Random,
    assert_identical,
    bare,
    each_class,
    learner_state,
    left_to_torch,
    small,
)


class OwnExtractor(FlattenExtractor):
    pass


class OwnReLU(nn.ReLU):
    pass


@pytest.mark.parametrize(
    ("cls", "env", "policy"),
    [
        *((cls, None, {}) for cls in (ACOff, PERDQN, DelayedTD3, OUDDPG)),
        (ACOff, Masked(DISCRETE, spaces.Discrete(4)), {"layer_norm": True}),
        (ACOff, Masked(spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([2, 3])), {}),
        (PERDQN, Masked(), {"dueling": True, "noisy": True, "n_atoms": 5}),
        (PERDQN, None, {"optimizer_class": torch.optim.AdamW}),
        *(
            (PERDQN, None, {"activation_fn": f})
            for f in ACTIVATIONS
            if f not in (nn.Threshold, nn.Softmax, nn.LogSoftmax)
        ),
    ],
)
def test_these_are_fused_and_leave_nothing_to_torch(cls, env, policy):
    model = small(cls, env, policy_kwargs=policy).learn(13)
    assert model.active_backend == "fused"
    assert left_to_torch(model) == set()


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"activation_fn": OwnReLU}, "OwnReLU"),
        ({"features_extractor_class": OwnExtractor}, "OwnExtractor"),
    ],
)
def test_the_user_s_layers_are_recorded_only_on_request(options, reason, caplog):
    assert small(DelayedTD3, policy_kwargs=options).learn(15).active_backend == "torch"
    (notice,) = [message for message in caplog.messages if reason in message]
    assert "times slower" in notice and 'backend="fused"' in notice
    asked = small(DelayedTD3, backend="fused", policy_kwargs=options).learn(15)
    assert_identical(asked, small(DelayedTD3).learn(15))


def share_a_layer(model):
    for critic in (model.critic, model.critic_target):
        critic.qf1[2].weight = critic.qf0[2].weight


def transpose_a_weight(model):
    weight = model.critic.qf0[2].weight
    weight.data = weight.data.t().clone()
    model.critic.optimizer.state.clear()


def turn_a_weight_in_place(model):
    weight = model.actor.mu[2].weight
    weight.data = weight.data.t()
    model.actor.optimizer.state.clear()


def replace_the_table_of_layers(model):
    model.actor.mu._modules = model.actor.mu._modules | {"1": nn.Tanh()}


def rebinding_sgd(model):
    class Rebinding(torch.optim.SGD):
        def step(self):
            for parameter in self.param_groups[0]["params"]:
                parameter.data = parameter.data - 0.01 * parameter.grad

    model.critic.optimizer = Rebinding(model.critic.parameters())


def zero_adam(model):
    for state in model.critic.optimizer.state.values():
        state.update({name: torch.zeros_like(value) for name, value in state.items()})


def new_weights(model):
    model.policy.load_from_vector(model.policy.parameters_to_vector() / 2)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.actor.mu[0].weight.requires_grad_(False),
        lambda m: m.actor.mu.__setitem__(1, nn.Tanh()),
        lambda m: m.actor.mu.insert(1, nn.Dropout(0.5)),
        lambda m: setattr(m.actor.mu[1], "negative_slope", 0.5),
        lambda m: setattr(m.actor.mu[0], "weight", nn.Parameter(m.actor.mu[0].weight + 1)),
        lambda m: m.actor.optimizer.param_groups[0].update(weight_decay=0.5, betas=(0.5, 0.6)),
        lambda m: m.actor.optimizer.param_groups[0].update(maximize=True),
        lambda m: m.actor.optimizer.param_groups[0]["params"].pop(),
        lambda m: m.actor.optimizer.state.clear(),
        lambda m: setattr(m.actor, "optimizer", torch.optim.SGD(m.actor.parameters())),
        lambda m: setattr(m, "critic_target", copy.deepcopy(m.critic)),
        lambda m: vars(m).update(tau=0.5, gamma=0.5, target_policy_noise=1, max_grad_norm=0.01),
        lambda m: vars(m).update(target_noise_clip=0, policy_delay=1, batch_size=5),
        lambda m: vars(m).update(prioritized_replay="lap"),
        lambda m: m.set_random_seed(5),
        share_a_layer,
        transpose_a_weight,
        turn_a_weight_in_place,
        replace_the_table_of_layers,
        rebinding_sgd,
        zero_adam,
        new_weights,
    ],
)
def test_a_change_in_mid_run_has_the_effect_that_it_has_on_torch(change):
    def run(backend, action):
        model = small(DelayedTD3, backend=backend, policy_kwargs={"activation_fn": nn.LeakyReLU})
        model.learn(20, At(15, lambda model: action(model) is None or True))
        assert model.active_backend == {"auto": "fused"}.get(backend, backend)
        return model.policy.state_dict(), model.replay_buffer.actions

    close = functools.partial(torch.testing.assert_close, rtol=0, atol=2e-5)
    close(run("auto", change), expected := run("torch", change))
    with pytest.raises(AssertionError):
        close(run("torch", lambda _: None), expected)


@each_class
def test_acting_uses_weights_that_moved_in_mid_rollout(cls):
    def zero(model):
        model.policy.load_from_vector(0 * model.policy.parameters_to_vector())

    quiet = {PERDQN: {"exploration_initial_eps": 0, "exploration_final_eps": 0}, ACOff: {}}
    runs = [
        small(
            cls,
            backend=backend,
            train_freq=20,
            learning_starts=0,
            **quiet.get(cls, {"action_noise": None}),
        )
        for backend in ("fused", "torch")
    ]
    fused, plain = (each.learn(40, At(25, zero)).replay_buffer.actions[25:40] for each in runs)
    torch.testing.assert_close(fused, plain)
    assert cls is ACOff or not fused.any()


def counted(owner, name):
    calls, method = [], getattr(owner, name)
    return calls, lambda *args, **kwargs: calls.append(1) or method(*args, **kwargs)


@pytest.mark.parametrize(
    ("place", "backend", "calls_per_update"),
    [
        (lambda m: (m.policy.optimizer, "step"), "fused", 1),
        (lambda m: (torch.optim.Adam, "step"), "fused", 1),
        (lambda m: (m.replay_buffer, "sample"), "fused", 1),
        (lambda m: (m.replay_buffer, "update_priorities"), "fused", 1),
        (lambda m: (m.q_net, "forward"), "torch", 2),
        (lambda m: (m.q_net_target, "extract_features"), "torch", 1),
        (lambda m: (nn.Flatten, "forward"), "torch", 3),
        (lambda m: (m, "td_loss"), "torch", 1),
        (lambda m: (PERDQN, "td_loss"), "torch", 1),
    ],
)
def test_a_method_that_is_replaced_later_is_called(place, backend, calls_per_update, monkeypatch):
    model, plain = (bare(PERDQN).learn(20) for _ in range(2))
    plain.train(3)
    calls, wrapper = counted(*place(model))
    monkeypatch.setattr(*place(model), wrapper)
    model.train(3)
    assert (len(calls), model.active_backend) == (3 * calls_per_update, backend)
    torch.testing.assert_close(learner_state(model), learner_state(plain), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "register",
    [
        lambda m, hook: m.actor.register_forward_hook(hook),
        lambda m, hook: m.actor.mu[0].weight.register_hook(hook),
        lambda m, hook: nn.modules.module.register_module_forward_hook(hook),
    ],
)
def test_only_a_hook_of_its_own_stops_a_model_from_being_fused(register):
    model, calls = small(OUDDPG).learn(15), []
    tapes = model._learner.backend.tapes
    nn.ReLU().register_forward_hook(lambda *_: None)
    assert (model.active_backend, model._learner.backend.tapes) == ("fused", tapes)
    with register(model, lambda *_: calls.append(1)):
        model.train(1)
        assert model.active_backend == "torch" and calls
        model.backend = "fused"
        with pytest.raises(ValueError, match="has a hook"):
            model.train(1)
    assert model.active_backend == "fused"


def test_replaced_optimizer_state_is_stepped():
    model = small(DelayedTD3).learn(20)
    zero_adam(model)
    model.train(3)
    assert {state["step"].item() for state in model.critic.optimizer.state.values()} == {3}


@each_class
def test_gradients_can_be_read_after_an_update(cls):
    gradients = []
    for backend in ("fused", "torch"):
        model = bare(cls, backend=backend, max_grad_norm=0.1).learn(20)
        model.policy.zero_grad()
        model.train(2)
        gradients.append(
            {n: p.grad for n, p in model.policy.named_parameters() if "_target" not in n}
        )
    assert all(each is not None for each in gradients[0].values())
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


@each_class
@pytest.mark.parametrize("reward", [float("nan"), float("inf"), 1e30])
def test_a_loss_that_is_not_finite_changes_nothing(cls, reward, backend):
    options = {"normalize_rewards": reward != 1e30}
    model = small(cls, backend=backend, normalize_observations=True, **options).learn(20)
    before = learner_state(model)
    model.replay_buffer.rewards[:] = reward
    if cls in (ACOff, PERDQN) and reward == 1e30:  # A cross-entropy does not grow with it.
        model.train(1)
        return
    with pytest.raises(ValueError, match="diverged at step 20: the loss is"):
        model.train(1)
    torch.testing.assert_close(learner_state(model), before, rtol=0, atol=0)
    assert model._n_updates == 10


@each_class
def test_no_update_is_no_change(cls, backend):
    model = small(cls, backend=backend).learn(12)
    model.train(0)
    assert_identical(model, small(cls, backend=backend).learn(12))


@each_class
@pytest.mark.parametrize(
    "move",
    [
        lambda m: m.policy.double().float(),
        lambda m: m.policy.share_memory(),
        lambda m: m.policy.load_from_vector(m.policy.parameters_to_vector()),
        lambda m: m.set_parameters(m.get_parameters()),
        lambda m: setattr(m, "replay_buffer", copy.deepcopy(m.replay_buffer)),
    ],
)
def test_views_follow_moved_tensors(cls, move):
    moved = small(cls).learn(20)
    move(moved)
    moved.learn(15, reset_num_timesteps=False)
    assert moved.active_backend == "fused"
    assert_identical(moved, small(cls).learn(20).learn(15, reset_num_timesteps=False))


@each_class
def test_a_copy_records_tapes_of_its_own(cls):
    model = small(cls).learn(20)
    twin, before = copy.deepcopy(model), learner_state(model)
    twin.learn(10, reset_num_timesteps=False)
    torch.testing.assert_close(learner_state(model), before, rtol=0, atol=0)
    assert_identical(twin, model.learn(10, reset_num_timesteps=False))


@pytest.mark.parametrize(
    ("policy", "observations", "device"),
    [("MlpPolicy", BOX, "cpu"), ("CnnPolicy", spaces.Box(0, 255, (1, 36, 36), "uint8"), "meta")],
)
def test_a_small_mlp_stays_off_the_gpu(policy, observations, device, monkeypatch, caplog):
    for module in ("base_class", "buffers"):
        monkeypatch.setattr(
            f"stable_baselines3.common.{module}.get_device", lambda _: torch.device("meta")
        )
    model = small(ACOff, Random(BOX, observations), policy, device="auto", seed=None)
    assert model.device.type == model.policy.device.type == device
    assert ("on the CPU" in caplog.text) == (model.active_backend == "fused") == (device == "cpu")
    # Apple's GPUs have no float64.
    assert all(each.is_cpu for each in model.policy.buffers() if each.dtype == torch.float64)


@each_class
def test_torch_allocates_and_runs_nothing_in_a_fused_update(cls, backend):
    model = small(cls, backend=backend, prioritized_replay=True).learn(12)
    allocated = []
    for n_updates in (1, 5):  # A call's look for changes allocates a little.
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as seen:
            model.train(n_updates)
        allocated.append(sum(max(event.self_cpu_memory_usage, 0) for event in seen.events()))
    has_products = any(event.name == "aten::addmm" for event in seen.events())
    assert (allocated[1] > allocated[0]) == has_products == (backend == "torch")


def test_a_switch_prints_each_tape_once(monkeypatch, capsys):
    monkeypatch.setenv("SB3_EXTRAS_PRINT_TAPES", "1")
    small(PERDQN, policy_kwargs={"optimizer_class": torch.optim.SGD}).learn(250)
    printed = capsys.readouterr().out
    update = printed.split("PERDQN, tape update: ")[1].split("Left to torch: SGD.step (1)")[0]
    shares = [float(line.split("%")[0]) for line in update.splitlines()[1:]]
    assert sum(shares) == pytest.approx(100, abs=2)
    assert (printed.count("tape update"), printed.count("tape acting")) == (1, 1)
