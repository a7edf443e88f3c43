"""The arguments that the algorithms share. Each has its default, its check and its help here."""

import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NamedTuple, TypedDict

from sb3_extras._checks import (
    Clip,
    check_choice,
    check_clip,
    check_number,
    schedule_of,
    whole_number,
)

Check = Callable[
    [str, Any], Any
]  # Of a name and a value. It may give the value in the form to keep.


class Option(NamedTuple):
    """:param default: of a keyword argument. Those of SB3's stand in each class's signature."""

    help: str
    check: Check | None = None
    default: Any = None


def number(low: float = 0, high: float = math.inf) -> Check:
    return partial(check_number, low=low, high=high)


def count(low: int = 1) -> Check:
    return partial(whole_number, low=low)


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


FLAG, SHARE = one_of(True, False), number(high=1)

STOCK = {
    "policy": Option(
        '"MlpPolicy", "CnnPolicy", "MultiInputPolicy" for Dict observations, or a class.'
    ),
    "env": Option("a Gymnasium env, its id, a Gymnasium vector env, or an SB3 `VecEnv`."),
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
        "how many rewards a return sums. None is 3, or 2 for ACOff with Box actions, or 1 if the "
        "buffer can do no more.",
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


class SharedOptions(TypedDict, total=False):
    """The keyword arguments of all four classes."""

    preset: Annotated[
        str | None,
        Option('"strong" fills in the arguments that you leave out with our best for the spaces.'),
    ]
    backend: Annotated[
        str,
        Option(
            '"auto" replays a recording of the update if all its code is known, "fused" records '
            'yours too, and "torch" never records.',
            one_of("auto", "fused", "torch"),
            "auto",
        ),
    ]
    prioritized_replay: Annotated[
        bool | str,
        Option(
            'True samples by TD error (Schaul 2016), and "lap" does so with a floor and a Huber '
            "loss in place of importance weights (Fujimoto 2020).",
            one_of(True, False, "lap"),
            False,
        ),
    ]
    priority_alpha: Annotated[
        float | None,
        Option("the priorities' exponent. None is 0.6, or 0.4 with LAP.", or_else(None, SHARE)),
    ]
    priority_beta: Annotated[
        float | None,
        Option(
            "the importance weights' exponent, which rises to 1. None starts at 0.4.",
            or_else(None, SHARE),
        ),
    ]
    priority_eps: Annotated[
        float | None,
        Option("added to each absolute TD error. None is 1e-6.", or_else(None, number())),
    ]
    action_repeat: Annotated[
        int, Option("for how many steps an action is held while collecting.", count(), 1)
    ]
    random_steps: Annotated[
        int | None,
        Option(
            "steps of uniformly random actions at the start. None is `learning_starts`.",
            or_else(None, count(0)),
        ),
    ]
    random_repeat: Annotated[
        int | None,
        Option(
            "env steps for which each of those is held. None holds them as any other.",
            or_else(None, count()),
        ),
    ]
    random_episodes: Annotated[
        int,
        Option(
            "random actions go on until so many episodes end, or 1,000 steps for each.", count(0), 0
        ),
    ]
    normalize_observations: Annotated[
        bool | str,
        Option(
            'whether the policy scales them by their running mean and variance. "auto" does unless '
            "they are images, discrete, or scaled by a `VecNormalize`.",
            one_of(True, False, "auto"),
            "auto",
        ),
    ]
    normalize_rewards: Annotated[
        bool | str,
        Option(
            "whether the critics learn in a unit that follows the rewards' size. They give values "
            'in the rewards\' own units all the same. "auto" does if they are ours.',
            one_of(True, False, "auto"),
            "auto",
        ),
    ]
    max_grad_value: Annotated[
        Clip,
        Option(
            "a limit on each entry of a gradient, which applies before the norm's.",
            clip("pi", "qf"),
        ),
    ]
    demonstration_share: Annotated[
        float,
        Option("the share of each batch that is demonstrations, once some are loaded.", SHARE, 0.5),
    ]
    bc_coef: Annotated[
        float,
        Option("the weight of imitating them, which fades as the buffer grows.", number(), 1.0),
    ]
    learning_rate_decay: Annotated[
        float,
        Option(
            "every rate is divided by the root of 1 + this * the updates so far.", number(), 0.0
        ),
    ]
    replay_recency: Annotated[
        float,
        Option(
            "a transition's chance grows with its place from the oldest, to this power.",
            number(),
            0.0,
        ),
    ]
