"""ACOff's own arguments."""

import math
from typing import Annotated, Any

import numpy as np
from gymnasium import spaces

from sb3_extras._base.actor_critic import POLICY_DELAY, TwinOptions
from sb3_extras._base.options import Option, check_rate, count, left_open, number, one_of, or_else
from sb3_extras._checks import Rate, check_number, number_after_auto, refuse_unused, whole_number
from sb3_extras._spaces import ActionFormat


def initial_ent_coef(name: str, value: Any) -> float:
    if isinstance(value, str):
        return number_after_auto(name, value, 0.1)
    check_number(name, value)
    return value or 1.0


def _check_ent_coef(name: str, value: Any) -> None:
    initial_ent_coef(name, value)


class Options(TwinOptions, total=False):
    log_std_learning_rate: Annotated[
        Rate | None, None, check_rate, "that of the log std's free part. None follows the actor's."
    ]
    baseline: Annotated[
        str | None,
        "auto",
        one_of("auto", "value", "mean", None),
        '"mean" for that of a state\'s actions, "value" for a learned V, or None. "auto" is "mean" '
        "if there are several.",
    ]
    normalize_advantage: Annotated[
        bool | str,
        "state",
        one_of(True, False, "state"),
        'True standardises them over a batch, and "state" then gives each state\'s the same size.',
    ]
    n_action_samples: Annotated[
        int | str | None,
        None,
        or_else("all", count()),
        'actions drawn per state, or "all" for Discrete. None is 4, or "all" for a table.',
    ]
    noise_correlation: Annotated[
        float | None,
        None,
        number(high=0.9999),
        "the lag-1 correlation of the noise behind the actions. None is up to 0.5 for a Box.",
    ]
    average_span: Annotated[
        float,
        0.0,
        number(high=1),
        "the share of the run so far that the `averaged` actor spans, once `tau` gives less.",
    ]
    policy_delay: Annotated[int, 3, count(), POLICY_DELAY]


STOCK_OPTIONS: dict[str, Any] = {
    "qf_learning_rate": {"help": "the critics' and the baseline's rate. None follows the actor's."},
    "saturation_penalty": {
        "default": None,
        "help": "keeps every legal choice likely enough to be tried. None is 0.2, or 0 for a Box.",
    },
    "cautious_actor": {
        "default": True,
        "help": "whether the actor follows all critics, as the target does, and not the first.",
    },
    "target_networks": {
        "default": None,
        "help": "False takes targets from the critics themselves. None does if they are twins with "
        "`batch_norm`, unless `tau` or `target_update_interval` is set.",
    },
    "learning_rate_decay": {
        "default": None,
        "help": "every rate is divided by the root of 1 + this * the updates so far. None is 1e-4, "
        "or 0 with rates of your own.",
    },
    "replay_recency": {
        "default": None,
        "help": "a row's chance grows with its place from the oldest, to this power. None is 2, or "
        "0 with priorities or another kind of buffer.",
    },
    **left_open(learning_rate="2e-3", tau="0.01", learning_starts="500"),
    "action_noise": Option("one of SB3's, added to Box actions while collecting."),
    "ent_coef": Option(
        'the entropy\'s weight: a number, or tuned from 0.1 ("auto") or as in "auto_0.5".',
        _check_ent_coef,
    ),
    "target_update_interval": Option("updates between moves of the critics' targets.", count()),
    "target_entropy": Option(
        'what a tuned weight aims at. "auto" is -0.5 for each entry of a Box. Without a '
        "`saturation_penalty`, it adds half of the most that the choices allow.",
        or_else("auto", number(-math.inf)),
    ),
    "use_sde": Option("SAC's gSDE, which is refused. `noise_correlation` takes its place."),
    "sde_sample_freq": Option("likewise."),
    "use_sde_at_warmup": Option("likewise."),
}


def check_together(values: dict[str, Any], space: spaces.Space) -> None:
    actions, samples = ActionFormat(space), values["n_action_samples"]
    if samples != "all":
        whole_number("batch_size times n_action_samples", values["batch_size"] * samples, 1)
    elif not isinstance(space, spaces.Discrete):
        raise ValueError('n_action_samples="all" is possible for Discrete actions only')
    if values["baseline"] == "mean" and samples == 1:
        raise ValueError('baseline="mean" needs n_action_samples >= 2, or every advantage is 0')
    if not actions.n_choices:
        refuse_unused(
            "a Box has no choices", saturation_penalty=values["saturation_penalty"] or None
        )
    if not actions.n_continuous:
        rate = values["log_std_learning_rate"]
        refuse_unused("discrete actions have no std", log_std_learning_rate=rate)
    if (target := values["target_entropy"]) != "auto":
        if not isinstance(values["ent_coef"], str):
            refuse_unused("ent_coef is fixed", target_entropy=target)
        if not actions.n_continuous:
            check_number("target_entropy", target, high=float(np.log(actions.choices).sum()))
