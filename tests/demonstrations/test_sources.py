"""Every kind of source gives the same transitions, and a wrong one is refused whole."""

import pickle
import sys

import gymnasium as gym
import minari
import numpy as np
import pytest
import stable_baselines3 as sb3
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize, VecTransposeImage

from sb3_extras import PERDQN, ACOff, DelayedTD3
from sb3_extras._replay import logged_sources
from tests.mixed_envs import RandomMixed
from tests.support import BOX, DISCRETE, VECTOR, Masked, Random, logged, small

PARTS = spaces.Dict(place=VECTOR, room=spaces.Discrete(4), lights=spaces.MultiBinary(2))
IMAGE = spaces.Box(0, 255, (40, 36, 3), np.uint8)
MIXED = spaces.Dict(amount=BOX, how=spaces.Tuple([spaces.Discrete(3, start=1), BOX]))
SHIFTED = spaces.Discrete(3, start=4)
SPACES = {
    "box": (BOX, VECTOR),
    "dict": (spaces.Discrete(3, start=-1), PARTS),
    "several": (spaces.MultiDiscrete([2, 3]), spaces.Discrete(50)),
    "mixed": (MIXED, VECTOR),
    "tuple": (spaces.Box(0, 100, (2,), np.int64), spaces.Tuple([DISCRETE, SHIFTED, DISCRETE])),
    "nested": (DISCRETE, spaces.Dict(arm=PARTS, pair=spaces.Tuple([VECTOR, SHIFTED]))),
    "shifted": (DISCRETE, SHIFTED),
}
each_space = pytest.mark.parametrize("pair", SPACES.values(), ids=SPACES)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture(autouse=True)
def own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def env_of(pair):
    return (RandomMixed if pair[0] is MIXED else Random)(*pair)


def stored(env, *sources):
    model = small(ACOff, env)
    for source in sources:
        model.load_demonstrations(source)
    arrays = model.stored_demonstrations()._stored_arrays()
    return arrays | {"cuts": (arrays["cuts"] | (arrays["dones"] != 0))[:-1]}


def by_part(rows):
    if isinstance(rows[0], dict):
        return {key: by_part([row[key] for row in rows]) for key in rows[0]}
    if isinstance(rows[0], tuple):
        return tuple(map(by_part, zip(*rows, strict=True)))
    return np.array(rows)


def flat(name, value):
    if not isinstance(value, dict | tuple):
        return {name: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, part in parts for k, v in flat(f"{name}/{key}", part).items()}


def rows_of(data, rows):
    return {name: values[rows] for name, values in data.items()}


def as_minari(env, data, name="tests/logged-v0"):
    """Also gives the rows that belong to whole episodes."""
    ends, episodes = 1 + np.flatnonzero(data["terminations"] | data["truncations"]), []
    for start, end in zip([0, *ends], ends, strict=False):
        part = rows_of(data, slice(start, end))
        fields = {name: part[name] for name in ("rewards", "terminations", "truncations")}
        fields["observations"] = by_part([*part["observations"], part["next_observations"][-1]])
        if "action_masks" in part:
            masks = [*part["action_masks"], part["next_action_masks"][-1]]
            fields["infos"] = {"action_mask": np.array(masks)}
        episodes.append(EpisodeBuffer(actions=by_part(part["actions"]), **fields))
    given = {name: getattr(env, name) for name in ("action_space", "observation_space")}
    return minari.create_dataset_from_buffers(name, episodes, **given), slice(ends[-1])


def test_what_is_stored():
    data = logged(Random(BOX), 40)
    data["terminations"][5] = data["truncations"][5] = True
    arrays = stored(Random(BOX), data)
    np.testing.assert_array_equal(arrays[None, 0][:, 0], data["observations"])
    np.testing.assert_array_equal(arrays[None, 1][:, 0], data["next_observations"])
    scaled = (data["actions"] - [1, 0.25]) / [2, 0.25]
    np.testing.assert_allclose(arrays["actions"][:, 0], scaled, atol=1e-6)
    np.testing.assert_allclose(arrays["rewards"][:, 0], data["rewards"], rtol=1e-6)
    np.testing.assert_array_equal(
        (arrays["dones"] > arrays["timeouts"])[:, 0], data["terminations"]
    )


@each_space
def test_mappings_files_and_minari_agree(pair, tmp_path):
    env = env_of(pair)
    dataset, whole = as_minari(env, data := logged(env, 30))
    data = rows_of(data, whole)
    columns = {name: by_part(values) for name, values in data.items()}
    arrays = {k: v for name, value in columns.items() for k, v in flat(name, value).items()}
    np.savez(tmp_path / "log", **arrays, infos=[{"never": "read"}])
    expected = stored(env, data)
    with np.load(tmp_path / "log.npz") as archive, (tmp_path / "log.npz").open("rb") as file:
        files = (tmp_path / "log.npz", str(tmp_path / "log"), archive, file)
        for source in (columns, *files, dataset, "tests/logged-v0"):
            np.testing.assert_equal(stored(env, source), expected)
    halves = rows_of(data, slice(9)), rows_of(data, slice(9, None))
    np.testing.assert_allclose(stored(env, *halves)["actions"], expected["actions"], atol=1e-6)
    np.testing.assert_equal(stored(env, *halves)["rewards"], expected["rewards"])


def test_lists_columns_and_other_types_are_as_good():
    data = logged(Random(), 20)
    loose = {name: np.float64(values).reshape(20, -1).tolist() for name, values in data.items()}
    np.testing.assert_equal(stored(Random(), loose), stored(Random(), data))


def test_minari_s_masks_are_read():
    dataset, whole = as_minari(env := Masked(), data := logged(env, 30))
    arrays = stored(env, dataset)
    np.testing.assert_array_equal(~arrays["illegal"][:, 0, 0], data["action_masks"][whole])
    np.testing.assert_array_equal(~arrays["illegal"][:, 0, 1], data["next_action_masks"][whole])


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        ((spaces.Box(-1, 1, (1,)),), (spaces.Box(-2, 2, (1,)),), "action_space is Box"),
        ((spaces.Discrete(2),), (DISCRETE,), r"action_space is Discrete\(2\), but"),
        ((MIXED,), (spaces.Dict(amount=spaces.Box(-9, 9, (2,)), how=MIXED["how"]),), "'amount'"),
        ((BOX, spaces.Box(-1, 1, (3,))), (BOX, VECTOR), "observation_space is Box"),
        ((BOX, spaces.Dict(a=DISCRETE)), (BOX, spaces.Dict(a=spaces.Discrete(9))), "'a'"),
    ],
)
def test_a_log_in_other_units_is_refused(theirs, ours, message):
    env, model = env_of(theirs), small(ACOff, Random(*ours))
    buffer = small(ACOff, env, learning_starts=99).learn(3).replay_buffer
    with pytest.raises(ValueError, match=message):
        model.load_demonstrations(as_minari(env, logged(env, 12))[0])
    with pytest.raises(ValueError, match=r"_space.* is .*, but the model's is"):
        model.load_demonstrations(buffer)
    assert model.n_demonstrations == 0


def test_another_type_or_an_open_bound_is_not_another_unit():
    data = logged(Random(BOX), 12)
    declared = Random(
        spaces.Box(np.float64(BOX.low), np.float64(BOX.high), dtype=float),
        spaces.Box(-np.inf, np.inf, (3,)),
    )
    dataset, whole = as_minari(declared, data)
    assert small(ACOff).load_demonstrations(dataset).n_demonstrations == whole.stop


def test_nor_are_the_bounds_that_a_vec_normalize_gives_to_images():
    raw = small(PERDQN, Random(observations=IMAGE), learning_starts=99).learn(3).replay_buffer
    env = make_vec_env(lambda: Random(observations=IMAGE))
    model = small(PERDQN, VecNormalize(VecTransposeImage(env)))
    assert model.load_demonstrations(raw).n_demonstrations == 3


def test_minari_s_own_collector():
    env = minari.DataCollector(gym.make("Pendulum-v1", max_episode_steps=5))
    data = logged(env, 10)
    dataset = env.create_dataset("tests/pendulum-v0")
    np.testing.assert_equal(stored("Pendulum-v1", dataset), stored("Pendulum-v1", data))


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (DelayedTD3, {"prioritized_replay": True}),
        (sb3.TD3, {}),
        (
            sb3.TD3,
            {"optimize_memory_usage": True}
            | {"replay_buffer_kwargs": {"handle_timeout_termination": False}},
        ),
    ],
)
def test_a_buffer_that_has_wrapped_gives_each_env_s_history(cls, options, n_envs, tmp_path):
    envs = make_vec_env(lambda: Random(BOX), n_envs, seed=0)
    source = small(cls, envs, buffer_size=10 * n_envs, learning_starts=999, **options)
    source.learn(13 * n_envs).save_replay_buffer(tmp_path / "buffer")
    kept = 9 if source.optimize_memory_usage else 10
    taken = np.concatenate([each[-kept:] for each in envs.get_attr("taken")])
    arrays = stored(Random(BOX), source.replay_buffer)
    np.testing.assert_allclose(arrays["actions"][:, 0], (taken - [1, 0.25]) / [2, 0.25], atol=1e-5)
    assert arrays["cuts"][kept - 1 :: kept].all()
    assert not arrays["cuts"].all()
    assert (arrays["dones"] > arrays["timeouts"]).any()
    np.testing.assert_equal(stored(Random(BOX), tmp_path / "buffer"), arrays)


@each_space
def test_our_buffer_of_any_space(pair):
    buffer = small(ACOff, env_of(pair), learning_starts=99).learn(20).replay_buffer
    arrays = stored(env_of(pair), buffer)
    for name, array in buffer._stored_arrays().items():
        if name != "cuts":
            np.testing.assert_array_equal(arrays[name], array[:20])


def test_a_buffer_s_unusable_rows_are_left_out():
    buffer = small(PERDQN, Masked(may_end=False), learning_starts=99).learn(20).replay_buffer
    buffer.unusable[[5, 11, 17]] = True
    arrays = stored(Masked(), buffer)
    np.testing.assert_equal(arrays["illegal"], np.delete(buffer.illegal[:20], [5, 11, 17], axis=0))
    assert np.flatnonzero(arrays["cuts"]).tolist() == [4, 9, 14]


def test_images_are_turned_as_the_env_s_are_and_stored_once(monkeypatch):
    monkeypatch.setattr(logged_sources, "_VALUES_IN_A_RUN", 20_000)
    data = logged(env := Random(observations=IMAGE, length=99, may_end=False), 12)
    first = small(PERDQN, env, "CnnPolicy").load_demonstrations(data).stored_demonstrations()
    second = small(PERDQN, env, "CnnPolicy", backend="torch").load_demonstrations(first).pretrain(1)
    for buffer in (first, second.stored_demonstrations()):
        expected = data["observations"].transpose(0, 3, 1, 2)
        np.testing.assert_array_equal(buffer.observations[:, 0], expected)
        frames = [frame for column in buffer.columns[None] for frame in column.frames.flat]
        assert len({*map(id, frames)}) == 13 * 3
        assert not buffer.cuts[:-1].any()
    with pytest.raises(ValueError, match=r"observations, row 0: .* does not fit .*uint8"):
        second.load_demonstrations(data | {"observations": data["observations"] / 256})


def test_n_step_returns_end_with_the_episode_and_at_a_gap():
    states = np.float32([0, 1, 2, 3, 4, 5, 6, 20, 21])[:, None].repeat(3, 1)
    data = {"observations": states, "next_observations": states + 1, "actions": np.zeros(9)}
    data |= {"rewards": 10.0 ** (np.arange(9) % 3), "terminations": np.arange(9) == 1}
    model = small(PERDQN, gamma=0.5, n_steps=3, batch_size=200)
    model.load_demonstrations(data | {"truncations": np.arange(9) == 5}).pretrain(1)
    batch = model._learner.batch
    columns = batch.observations, batch.rewards, batch.discounts, batch.next_observations
    assert {*zip(*(column[:, 0].tolist() for column in columns), strict=True)} == {
        (0, 6, 0, 2),
        (1, 10, 0, 2),
        (2, 103, 0.125, 5),
        (3, 31, 0.125, 6),
        (4, 60, 0.25, 6),
        (5, 100, 0.5, 6),
        (6, 1, 0.5, 7),
        (20, 60, 0.25, 22),
        (21, 100, 0.5, 22),
    }


def at_row_7(value):
    def change(values):
        changed = np.float64(values)
        changed[7] = value
        return changed

    return change


@pytest.mark.parametrize(
    ("pair", "name", "change", "message"),
    [
        ((BOX,), "observations", at_row_7(np.nan), "^observations, row 7: nan"),
        ((BOX,), "next_observations", at_row_7(1e39), "next_observations, row 7"),
        ((BOX,), "rewards", at_row_7(-np.inf), "rewards, row 7"),
        ((BOX,), "actions", at_row_7(np.nan), "actions.* row 7"),
        ((BOX,), "actions", at_row_7([0, 0.6]), "actions.* row 7"),
        ((DISCRETE,), "actions", at_row_7(3), "actions.* row 7"),
        ((DISCRETE,), "actions", at_row_7(0.5), "actions.* row 7"),
        ((BOX, DISCRETE), "observations", at_row_7(-1), "observations, row 7"),
        ((BOX,), "truncations", at_row_7(2), "truncations, row 7: 2.0 is not true or false"),
        ((BOX,), "observations", lambda v: v[:, :2], r"observations has shape \(12, 2\)"),
        ((BOX,), "observations", lambda v: [*v[:7], v[7, :2], *v[8:]], "observations, row 7"),
        ((BOX,), "actions", lambda v: v[:, :1], "actions has shape"),
        ((BOX,), "actions", lambda v: v[1:], "actions has 11 rows, but rewards has 12"),
        ((BOX,), "terminations", lambda v: v[1:], "terminations has 11 rows"),
        ((BOX,), "rewards", lambda v: v.astype(str), "rewards must be an array of numbers"),
        ((BOX, PARTS), "observations", lambda v: {"room": 1}, "observations lacks the part"),
        ((MIXED,), "actions", lambda v: [*v[:7], v[7] | {"amount": [9, 0]}], r"amount.* row 7"),
    ],
)
def test_a_wrong_field_is_named_and_nothing_is_loaded(pair, name, change, message):
    data = logged(env_of(pair), 12)
    model = small(ACOff, env_of(pair)).load_demonstrations(data)
    before = pickle.dumps(model.stored_demonstrations())
    with pytest.raises(ValueError, match=message):
        model.load_demonstrations(data | {name: change(data[name])})
    assert pickle.dumps(model.stored_demonstrations()) == before


def test_a_wrong_row_is_found_in_a_dataset_and_in_a_buffer():
    env = Random(BOX, may_end=False)
    data, model = logged(env, 12), small(ACOff, env)
    data["rewards"][8] = np.nan
    with pytest.raises(ValueError, match="rewards of episode 1, row 2"):
        model.load_demonstrations(as_minari(env, data)[0])
    buffer = small(sb3.TD3, env, learning_starts=99).learn(5).replay_buffer
    buffer.actions[3] = 2.5
    with pytest.raises(ValueError, match=r"actions of env 0, row 3: 2\.5 is outside"):
        model.load_demonstrations(buffer)
    assert model.n_demonstrations == 0


def test_sources_that_cannot_be_read(tmp_path, monkeypatch):
    data, load = logged(Random(BOX), 12), small(ACOff).load_demonstrations
    np.savez(tmp_path / "objects", **data | {"observations": {"a": 1}})
    (tmp_path / "cut.npz").write_bytes((tmp_path / "objects.npz").read_bytes()[:200])
    (tmp_path / "log.txt").write_text("cart,pole\n1,2\n")
    for source, kind, message in [
        ({"dones": [], "rewards": []}, ValueError, "lack observations.*truncations.*'dones'"),
        (rows_of(data, slice(0)), ValueError, "no transition"),
        (ReplayBuffer(4, VECTOR, BOX), ValueError, "no transition"),
        (ReplayBuffer(4, VECTOR, VECTOR), ValueError, "action_space"),
        (tmp_path / "objects.npz", ValueError, "observations holds Python objects"),
        (tmp_path / "cut.npz", ValueError, "truncated"),
        (tmp_path / "log.txt", ValueError, "log.txt is neither an .npz"),
        ("absent.npz", FileNotFoundError, "no file absent.npz"),
        ("tests/absent-v0", FileNotFoundError, "neither a file nor a local Minari"),
        ([1, 2], TypeError, "not a list"),
    ]:
        with pytest.raises(kind, match=message):
            load(source)
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(FileNotFoundError, match=r"sb3-extras\[minari\]"):
        load("tests/absent-v0")


def test_masks_must_be_complete_and_allow_the_action():
    data, model = logged(Masked(), 12), small(PERDQN, Masked())
    plain = {name: values for name, values in data.items() if "masks" not in name}
    with pytest.raises(ValueError, match="The env has action masks"):
        model.load_demonstrations(plain)
    with pytest.raises(ValueError, match="both action_masks and next_action_masks"):
        model.load_demonstrations(plain | {"action_masks": data["action_masks"]})
    with pytest.raises(ValueError, match="others do not"):
        model.load_demonstrations(data).load_demonstrations(plain)
    data["action_masks"][7, data["actions"][7]] = False
    with pytest.raises(ValueError, match="actions, row 7: action_masks forbids"):
        model.load_demonstrations(data)
    model = small(PERDQN).load_demonstrations(plain)
    model.set_env(Masked())
    with pytest.raises(ValueError, match="The env has action masks"):
        model.learn(1)
