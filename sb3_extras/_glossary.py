"""The text of each argument that several classes or methods share, for their docstrings."""

import inspect
import re
import textwrap
from typing import Any, TypeVar

Documented = TypeVar("Documented")

_OF_MODELS = {
    "policy": '"MlpPolicy", "CnnPolicy", "MultiInputPolicy" for Dict observations, or a class.',
    "env": "a Gymnasium env, its id, a Gymnasium vector env, or an SB3 `VecEnv`.",
    "learning_rate": 'a number, a function of the remaining progress (1 to 0), or like "lin_1e-3".',
    "qf_learning_rate": "the critics' rate or schedule. None follows `learning_rate`.",
    "buffer_size": "how many transitions the replay buffer holds.",
    "learning_starts": "env steps before the first update.",
    "batch_size": "transitions per update.",
    "tau": "how far a target network moves to its own at a time. 1 copies it.",
    "gamma": "the discount.",
    "train_freq": 'steps of all envs between bursts of updates, or a pair such as (1, "episode").',
    "gradient_steps": "updates per burst. -1 makes one for each new transition.",
    "replay_buffer_class": "another buffer, such as `HerReplayBuffer`.",
    "replay_buffer_kwargs": "further arguments for the buffer.",
    "optimize_memory_usage": "whether consecutive transitions share an observation in memory.",
    "n_steps": "how many rewards a return sums. None is 3, or 2 for ACOff with Box actions, or 1 "
    "if the buffer can do no more.",
    "stats_window_size": "how many recent episodes the logged returns and lengths cover.",
    "tensorboard_log": "the folder for TensorBoard's logs. None writes none.",
    "policy_kwargs": "arguments for the policy, such as `net_arch`. See `policies.MlpPolicy`.",
    "verbose": "0 is silent, 1 prints the logs, and 2 adds debug messages.",
    "seed": "seeds the weights, exploration, replay and the env.",
    "device": 'where torch runs. "auto" takes a GPU unless the networks are small and fused.',
    "_init_setup_model": "whether to build the networks now. `load` passes False.",
    "preset": '"strong" fills in the arguments that you leave out with our best for the spaces.',
    "backend": '"auto" replays a recording of the update if all its code is known, "fused" records '
    'yours too, and "torch" never records.',
    "prioritized_replay": 'True samples by TD error (Schaul 2016), and "lap" does so with a floor '
    "and a Huber loss in place of importance weights (Fujimoto 2020).",
    "priority_alpha": "the priorities' exponent. None is 0.6, or 0.4 with LAP.",
    "priority_beta": "the importance weights' exponent, which rises to 1. None starts at 0.4.",
    "priority_eps": "added to each absolute TD error. None is 1e-6.",
    "action_repeat": "for how many steps an action is held while collecting.",
    "random_steps": "steps of uniformly random actions at the start. None is `learning_starts`.",
    "random_repeat": "env steps for which each of those is held. None holds them as any other.",
    "normalize_observations": "whether the policy scales them by their running mean and variance. "
    '"auto" does unless they are images, discrete, or scaled by a `VecNormalize`.',
    "normalize_rewards": "whether the critics learn in a unit that follows the rewards' size. They "
    'give values in the rewards\' own units all the same. "auto" does if they are ours.',
    "max_grad_norm": 'a limit on each network\'s gradient norm, or {"pi": ..., "qf": ...}.',
    "max_grad_value": "a limit on each of its entries, in the same form. It applies first.",
    "demonstration_share": "the share of each batch that is demonstrations, once some are loaded.",
    "bc_coef": "the weight of imitating them, which fades as the replay buffer grows.",
    "learning_rate_decay": "every rate is divided by the root of 1 + this * the updates so far.",
    "replay_recency": "a transition's chance grows with its place from the oldest, to this power.",
    "random_episodes": "random actions go on until so many episodes end, or 1,000 steps for each.",
    "policy_delay": "updates of the critics for each of the actor.",
    "cautious_actor": "whether the actor follows the lowest of the critics, and not the first.",
    "target_networks": "False takes TD targets from the networks in training, in the same pass. "
    "It is meant for critics with `batch_norm`.",
    "saturation_penalty": "keeps the actor off the bounds, in units of the mean absolute Q.",
}
_OF_POLICIES = {
    "observation_space": "the env's.",
    "action_space": "the env's.",
    "lr_schedule": "the learning rate by the remaining progress.",
    "net_arch": 'the hidden layers\' widths, or {"pi": ..., "qf": ...} for the actor and critics.',
    "n_critics": "how many critics there are.",
    "layer_norm": "whether a critic has a LayerNorm before each activation.",
    "batch_norm": "whether it has a batch norm there, which is fitted in the critics' step alone.",
    "actor_layer_norm": "whether the actor has a LayerNorm there, and starts with small outputs.",
    "unit_weights": "whether each unit before a norm keeps its weights at length 1.",
    "n_atoms": "above 1, a critic learns a distribution over so many values, which cover the "
    "returns in the buffer.",
    "averaged": "whether `predict` and the exports use the Polyak average of the acting network.",
    "tabular": "for Discrete observations and actions, whether a table replaces each network.",
    "share_features_extractor": "whether all networks use one extractor, which the actor trains.",
    "args": "SB3's further arguments, in its order.",
    "kwargs": "SB3's further arguments.",
}
_PASSED_ON = {
    "activation_fn": "the class of the hidden layers' activation.",
    "features_extractor_class": "what turns an observation into features.",
    "features_extractor_kwargs": "its arguments.",
    "normalize_images": "whether images of bytes are divided by 255.",
    "scale_all_frames": "whether bytes of two or four axes count as such images, too.",
    "optimizer_class": "the class of the optimizers.",
    "optimizer_kwargs": "their arguments, besides the rate.",
}
_OF_METHODS = {
    "batch": "the replayed transitions, and the noise of this update.",
    "path": "a file's name, or a binary file object.",
    "callback": "one of SB3's callbacks, or a list of them.",
    "progress_bar": "whether to show one.",
    "force_reset": "whether the next `learn` starts a new episode.",
    "observation": "one, or a batch of them.",
    "state": "returned as it is, since no policy is recurrent.",
    "episode_start": "unused, for the same reason.",
    "deterministic": "whether to take the best action, and not explore.",
    "action_masks": "one flag per choice, which is true if it is legal.",
}
_TEXTS = _OF_MODELS | _OF_POLICIES | _PASSED_ON | _OF_METHODS
_ENTRY = re.compile(r"^:param (\w+): (.*(?:\n .*)*)\n?", re.MULTILINE)


def documented(target: Documented) -> Documented:
    """Completes the docstring of a function, or those of a class and its own public methods.

    A docstring's own `:param` lines win. All end up in the order of the signature.
    """
    _complete(target)
    for name, member in vars(target).items() if isinstance(target, type) else ():
        if not name.startswith("_") and inspect.isfunction(
            f := getattr(member, "__func__", member)
        ):
            _complete(f)
    return target


def arguments_of(target: Any) -> list[str]:
    """A policy's `**kwargs` go to SB3's, of which these are the ones that users pass."""
    names = [name for name in inspect.signature(target).parameters if name not in ("self", "cls")]
    if "lr_schedule" in names:
        names += _PASSED_ON
    return [*dict.fromkeys(names)]


def _complete(target: Any) -> None:
    if not target.__doc__:  # It inherits one, or Python has dropped them all.
        return
    text = inspect.cleandoc(target.__doc__)
    shares_constructor = isinstance(target, type) and "__init__" not in vars(target)
    inherited = target.__base__.__doc__ or "" if shares_constructor else ""
    texts = _TEXTS | dict(_ENTRY.findall(f"{inherited}\n{text}"))
    entries = [
        textwrap.fill(
            f":param {name}: {' '.join(texts[name].split())}", 92, subsequent_indent="    "
        )
        for name in arguments_of(target)
        if name in texts
    ]
    target.__doc__ = "\n".join([_ENTRY.sub("", text).strip(), "", *entries]).strip()
