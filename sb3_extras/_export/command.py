"""`sb3-extras export`."""

import argparse
import logging
from pathlib import Path

from sb3_extras._export.c_file import DEFAULT_NAME, export_c
from sb3_extras._export.onnx_file import export_onnx

_SUFFIXES = {"onnx": ".onnx", "c": ".h"}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "sb3-extras export",
        description="Write a model's deterministic policy as an ONNX file or a C header.",
    )
    parser.add_argument("model", type=Path, metavar="MODEL.zip")
    parser.add_argument("--format", choices=list(_SUFFIXES), default="onnx", help="default: onnx")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="default: MODEL.onnx or MODEL.h"
    )
    normalizer = parser.add_mutually_exclusive_group()
    normalizer.add_argument(
        "--vec-normalize", type=Path, metavar="FILE", help="put a saved VecNormalize in the export"
    )
    normalizer.add_argument(
        "--no-vec-normalize",
        action="store_const",
        const=False,
        dest="vec_normalize",
        help="take observations that the env's normaliser has already changed",
    )
    parser.add_argument(
        "--channels-last", action="store_true", help="ONNX: take images as height, width, channels"
    )
    parser.add_argument(
        "--action-masks",
        action=argparse.BooleanOptionalAction,
        help="take action masks; default: if the model was trained with them",
    )
    parser.add_argument("--name", help=f"C: the function is NAME_act; default: {DEFAULT_NAME}")
    return parser


def main(arguments: list[str]) -> None:
    parser = _parser()
    given = parser.parse_args(arguments)
    if given.format == "onnx" and given.name is not None:
        parser.error("--name names a C function, so it needs --format c")
    if given.format == "c" and given.channels_last:
        parser.error("--channels-last needs --format onnx: a C header takes no images")
    suffix = _SUFFIXES[given.format]
    output = given.output or Path(str(given.model).removesuffix(".zip") + suffix)
    if output.suffix != suffix:  # This also keeps a slip from replacing the model.
        parser.error(
            f"with --format {given.format}, the output's name must end in {suffix}, unlike {output}"
        )
    # It only reports that torchvision, which no policy needs, is not installed.
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    options = {"vec_normalize": given.vec_normalize, "action_masks": given.action_masks}
    try:
        if given.format == "c":
            name = DEFAULT_NAME if given.name is None else given.name
            export_c(given.model, output, name, **options)
        else:
            export_onnx(given.model, output, channels_last=given.channels_last, **options)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {output}")
