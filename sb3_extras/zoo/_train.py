"""`sb3-extras train`: the zoo's `train`, with our algorithms and two more flags."""

import argparse
from pathlib import Path
from typing import Any

from rl_zoo3 import train as zoo_train

from sb3_extras._algorithms import ALGORITHMS
from sb3_extras._input.errors import InputError
from sb3_extras.zoo._command_line import command_line
from sb3_extras.zoo._registration import NewManager, add_named_games, add_to_tables, replaced_in
from sb3_extras.zoo._resumable_runs import CheckpointedRun, ResumedRun
from sb3_extras.zoo._run import Run
from sb3_extras.zoo._run_checkpoint import read_record

_PROGRAM = "sb3-extras train"


def main(arguments: list[str]) -> None:
    parser = _own_parser()
    own, zoo_arguments = parser.parse_known_args(arguments)
    if own.checkpoint_freq is not None and own.checkpoint_freq < 1:
        parser.error(f"--checkpoint-freq must be at least 1, not {own.checkpoint_freq}")
    add_to_tables()
    if own.help:
        print(parser.format_help())
        _train(["--help"], Run)
    if own.resume is not None and zoo_arguments:
        parser.error(f"a resumed run keeps its own arguments: remove {' '.join(zoo_arguments)}")
    try:
        if own.resume is None:
            _start(parser, zoo_arguments, own.checkpoint_freq)
        else:
            _resume(parser, own.resume, own.checkpoint_freq)
    except InputError as error:
        parser.error(str(error))


def _own_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        _PROGRAM, usage=argparse.SUPPRESS, add_help=False, allow_abbrev=False
    )
    parser.add_argument("-h", "--help", action="store_true", help=argparse.SUPPRESS)
    group = parser.add_argument_group(f"added to the zoo's options, for {', '.join(ALGORITHMS)}")
    group.add_argument(
        "--checkpoint-freq",
        type=int,
        metavar="N",
        help="keep a checkpoint in the run's folder, renewed every N steps and on SIGTERM",
    )
    group.add_argument(
        "--resume",
        type=Path,
        metavar="RUN_FOLDER",
        help="go on from the checkpoint in a folder such as logs/acoff/Pendulum-v1_1",
    )
    return parser


def _start(parser: argparse.ArgumentParser, arguments: list[str], frequency: int | None) -> None:
    def new_experiment(args: argparse.Namespace, *rest: Any, **options: Any) -> Run:
        if frequency and args.algo not in ALGORITHMS:
            parser.error(
                f"--checkpoint-freq works with {', '.join(ALGORITHMS)}: {args.algo} does not save "
                "all that an exact resume needs. The zoo's --save-freq and -i work with it."
            )
        if args.trial_id is not None and not (args.storage and args.study_name):
            parser.error("--trial-id needs the --storage and the --study-name of its study")
        if not frequency:
            return Run(args, *rest, **options)
        if args.optimize_hyperparameters:
            parser.error(
                "--checkpoint-freq does not work with --optimize: trials have no run folder. With "
                "--storage and --study-name, a study goes on from its finished trials."
            )
        # The seed may have been drawn just now, and a resumed run has no use for -i's file.
        again = [*arguments, "--seed", str(args.seed), "--trained-agent", ""]
        return CheckpointedRun(again, frequency, args, *rest, **options)

    _train(arguments, new_experiment)


def _resume(parser: argparse.ArgumentParser, folder: Path, frequency: int | None) -> None:
    try:
        record = read_record(folder)
    except ValueError as error:
        parser.error(str(error))
    record["frequency"] = frequency or record["frequency"]
    _train(
        record["arguments"], lambda *rest, **options: ResumedRun(folder, record, *rest, **options)
    )


def _train(arguments: list[str], new_manager: NewManager) -> None:
    add_named_games(arguments)
    with (
        command_line(_PROGRAM, arguments),
        replaced_in("rl_zoo3.train", ExperimentManager=new_manager),
    ):
        zoo_train.train()
