"""The `sb3-extras` command. A subcommand's packages are imported only when it runs."""

import argparse
import pkgutil
import sys
from collections.abc import Sequence
from typing import NamedTuple


class _Command(NamedTuple):
    target: str  # `module:function`; it takes the remaining arguments and returns the exit code
    extra: str  # the optional dependencies that it needs
    summary: str


_COMMANDS = {
    "train": _Command("sb3_extras.zoo._train:main", "zoo", "train or tune with the RL Zoo"),
    "enjoy": _Command("sb3_extras.zoo._playback:enjoy", "zoo", "watch a model of a zoo run"),
    "record-video": _Command(
        "sb3_extras.zoo._playback:record_video", "zoo", "film a model of a zoo run"
    ),
    "export": _Command("sb3_extras._export.command:main", "export", "write a model as ONNX or C"),
    "benchmark": _Command(
        "sb3_extras._benchmark.runs.command:main",
        "benchmark",
        "train a suite of algorithms and envs",
    ),
    "report": _Command(
        "sb3_extras._benchmark.report.command:main",
        "benchmark",
        "write a benchmark's tables and plots",
    ),
}
_SPEED = "sb3_extras._benchmark.speed.command:main"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="sb3-extras", epilog="`sb3-extras COMMAND --help` lists a command's options."
    )
    subcommands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        subcommands.add_parser(name, help=command.summary)
    name = parser.parse_args(arguments[:1]).command
    command, arguments = _COMMANDS[name], arguments[1:]
    if name == "benchmark" and arguments[:1] == ["speed"]:
        command, arguments = command._replace(target=_SPEED), arguments[1:]
    try:
        return pkgutil.resolve_name(command.target)(arguments) or 0
    except ModuleNotFoundError as error:
        if error.name is None or error.name.startswith("sb3_extras"):
            raise
        print(
            f"sb3-extras {name} needs the module {error.name!r}. In a clone of sb3-extras, run: "
            f'pip install ".[{command.extra}]"',
            file=sys.stderr,
        )
        return 2


if __name__ == "__main__":
    sys.exit(main())
