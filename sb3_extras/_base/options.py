"""The arguments that the algorithms share. Each has its default, its check and its help here."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Annotated, Any, NamedTuple, TypedDict

import numpy as np

from sb3_extras._checks import Clip, check_choice, check_clip, check_number, schedule_of
from sb3_extras._checks import whole_number as check_count

# Of a name and a value. It may give the value in the form to keep.
Check = Callable[[str, Any], Any]


class Option(NamedTuple):
    """:param default: of a keyword argument. Those of SB3's stand in each class's signature."""

    help: str
    check: Check | None = None
    default: Any = None


def number(low: float = 0, high: float = math.inf) -> Check:
    return partial(check_number, low=low, high=high)


def count(low: int = 1) -> Check:
    return partial(check_count, low=low)


def one_of(*choices: Any) -> Check:
    return partial(check_choice, choices=choices)


def clip(*parts: str) -> Check:
    return partial(check_clip, parts=parts)


def check_rate(name: str, rate: Any) -> None:
    schedule_of(name, rate)


def or_else(special: str | None, check: Check) -> Check:
    """Also admits one value of another kind."""
    return partial(_check_unless, special, check)


def _check_unless(special: str | None, check: Check, name: str, value: Any) -> Any:
    return None if isinstance(value, type(special)) and value == special else check(name, value)


def _check_memory(name: str, value: Any) -> bool | int:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if not isinstance(value, Real) or value < 2:
        raise ValueError(f"{name} must be True, False or at least 2 steps, not {value!r}")
    return check_count(name, value, 2)


FLAG, SWITCH, SHARE = one_of(True, False), one_of(True, False, "auto"), number(high=1)

STOCK = {
    "policy": Option(
        '"MlpPolicy", "CnnPolicy", "MultiInputPolicy" for Dict observations, or a class.'
    ),
    "env": Option("a Gymnasium env, its id, a Gymnasium vector env, an SB3 `VecEnv`, or a `Log`."),
    "learning_rate": Option(
        'a number, a function of the remaining progress (1 to 0), or like "lin_1e-3".', check_rate
    ),
    "buffer_size": Option("how many transitions the replay buffer holds.", count()),
    "learning_starts": Option("env steps before the first update.", count(0)),
    "batch_size": Option("transitions per update.", count()),
    "tau": Option("how far a target network moves to its own at a time. 1 copies it.", SHARE),
    "gamma": Option("the discount.", SHARE),
    "train_freq": Option(
        'steps of all envs between bursts of updates, or a pair such as (1, "episode").'
    ),
    "gradient_steps": Option("updates per burst. -1 makes one for each new transition.", count(-1)),
    "replay_buffer_class": Option("another buffer, such as `HerReplayBuffer`."),
    "replay_buffer_kwargs": Option("further arguments for the buffer."),
    "optimize_memory_usage": Option(
        "whether consecutive transitions share an observation in memory."
    ),
    "n_steps": Option(
        "how many rewards a return sums. None is 3, or 1 if the buffer can do no more. For ACOff "
        "it falls from 2 to 1 with a transition's age.",
        count(),
    ),
    "max_grad_norm": Option(
        'a limit on each network\'s gradient norm, or {"pi": ..., "qf": ...}.', clip("pi", "qf")
    ),
    "stats_window_size": Option("how many recent episodes the logged returns and lengths cover."),
    "tensorboard_log": Option("the folder for TensorBoard's logs. None writes none."),
    "policy_kwargs": Option(
        "arguments for the policy, such as `net_arch`. See `policies.MlpPolicy`."
    ),
    "verbose": Option("0 is silent, 1 prints the logs, and 2 adds debug messages."),
    "seed": Option("seeds the weights, exploration, replay and the env."),
    "device": Option(
        'where torch runs. "auto" takes a GPU unless the networks are small and fused.'
    ),
    "_init_setup_model": Option("whether to build the networks now. `load` passes False."),
}


def left_open(**usual: str) -> dict[str, Any]:
    """These of SB3's arguments, for a class in which they follow others if they are None."""
    return {
        name: STOCK[name]._replace(help=f"{STOCK[name].help} None is {text} as a rule.")
        for name, text in usual.items()
    }


class SharedOptions(TypedDict, total=False):
    """The keyword arguments of all four classes: each one's type, default, check and help.

    A default of None passes without the check. Without a help, check and help are from `STOCK`.
    """

    preset: Annotated[
        str | None, None, None, '"strong" fills in what you leave out with our best for the spaces.'
    ]
    backend: Annotated[
        str,
        "auto",
        one_of("auto", "fused", "torch"),
        '"auto" replays a recording of the update if all its code is known, "fused" records yours '
        'too, and "torch" never records.',
    ]
    memory: Annotated[
        bool | int,
        False,
        _check_memory,
        "whether the policy is recurrent, or over how many steps it learns to remember. True is "
        "128. Pass the state that `predict` returns to its next call.",
    ]
    prioritized_replay: Annotated[
        bool | str,
        False,
        one_of(True, False, "lap"),
        'True samples by TD error (Schaul 2016), and "lap" does so with a floor and a Huber loss '
        "in place of importance weights (Fujimoto 2020).",
    ]
    priority_alpha: Annotated[
        float | None, None, SHARE, "the priorities' exponent. None is 0.6, or 0.4 with LAP."
    ]
    priority_beta: Annotated[
        float | None, None, SHARE, "the importance weights' exponent. It rises to 1, None from 0.4."
    ]
    priority_eps: Annotated[float | None, None, number(), "added to each TD error. None is 1e-6."]
    action_repeat: Annotated[int, 1, count(), "steps for which an action is held while collecting."]
    random_steps: Annotated[
        int | str | None,
        None,
        or_else("auto", count(0)),
        'steps of random actions at first. "auto" goes on for five episodes, and until the rewards '
        'have differed. None is `learning_starts`, or "auto" for ACOff and PERDQN at their own.',
    ]
    random_episodes: Annotated[
        int, 0, count(0), "random actions go on until so many episodes end, or 1,000 steps each."
    ]
    normalize_observations: Annotated[
        bool | str,
        "auto",
        SWITCH,
        'whether the policy scales them by their running mean and variance. "auto" does unless '
        "they are images, discrete, or scaled by a `VecNormalize`.",
    ]
    normalize_rewards: Annotated[
        bool | str,
        "auto",
        SWITCH,
        "whether the critics learn in a unit that follows the rewards' size. They give values in "
        'the rewards\' own units all the same. "auto" does if they are ours.',
    ]
    max_grad_value: Annotated[
        Clip,
        None,
        clip("pi", "qf"),
        "a limit on each entry of a gradient, before that on its norm.",
    ]
    demonstration_share: Annotated[
        float, 0.5, SHARE, "the share of each batch that is demonstrations, once some are loaded."
    ]
    bc_coef: Annotated[
        float, 1.0, number(), "the weight of imitating them, which fades as the buffer grows."
    ]
    learning_rate_decay: Annotated[
        float, 0.0, number(), "every rate is divided by the root of 1 + this * the updates so far."
    ]
    replay_recency: Annotated[
        float, 0.0, number(), "a row's chance grows with its place from the oldest, to this power."
    ]
