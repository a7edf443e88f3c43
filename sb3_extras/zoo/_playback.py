"""`sb3-extras enjoy` and `sb3-extras record-video`: the zoo's scripts, with our algorithms."""

import argparse
import importlib
import runpy
from contextlib import AbstractContextManager

from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import get_model_path

from sb3_extras._algorithms import ALGORITHMS
from sb3_extras.zoo._command_line import command_line
from sb3_extras.zoo._masks import names_for_playback
from sb3_extras.zoo._registration import add_named_games, add_to_tables, replaced_in


def enjoy(arguments: list[str]) -> None:
    with _prepared("sb3-extras enjoy", arguments):
        importlib.import_module("rl_zoo3.enjoy").enjoy()


def record_video(arguments: list[str]) -> None:
    importlib.import_module("moviepy")  # If it is missing, say so before a model is loaded.
    with (
        _prepared("sb3-extras record-video", arguments),
        replaced_in("rl_zoo3.utils", **names_for_playback()),
    ):
        runpy.run_module("rl_zoo3.record_video", run_name="__main__")


def _prepared(program: str, arguments: list[str]) -> AbstractContextManager[None]:
    add_to_tables()
    add_named_games(arguments)
    return command_line(program, _with_local_model(program, arguments))


def _with_local_model(program: str, arguments: list[str]) -> list[str]:
    """Our models are where `train` wrote them. The zoo would look for a missing one on a hub."""
    parser = argparse.ArgumentParser(program, usage=argparse.SUPPRESS, add_help=False)
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--algo")
    parser.add_argument("--env", type=EnvironmentName, default="CartPole-v1")
    parser.add_argument("-f", "--folder", default="logs")
    parser.add_argument("--exp-id", type=int, default=0)
    parser.add_argument("--load-best", action="store_true")
    parser.add_argument("--load-checkpoint", type=int)
    parser.add_argument("--load-last-checkpoint", action="store_true")
    given, _ = parser.parse_known_args(arguments)
    if given.help or given.algo not in ALGORITHMS:
        return arguments
    which = (given.load_best, given.load_checkpoint, given.load_last_checkpoint)
    try:
        get_model_path(given.exp_id, given.folder, given.algo, given.env, *which)
    except (AssertionError, ValueError) as error:
        parser.error(
            f"{error}. There are no {given.algo} models to download: train one with "
            "`sb3-extras train`, or pass its log folder with -f."
        )
    return [*arguments, "--folder", given.folder]
