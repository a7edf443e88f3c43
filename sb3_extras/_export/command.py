"""`sb3-extras export`."""

import argparse
import logging
from pathlib import Path

from sb3_extras._export.onnx_file import export_onnx


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "sb3-extras export", description="Write a model's deterministic policy as an ONNX file."
    )
    parser.add_argument("model", type=Path, metavar="MODEL.zip")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: MODEL.onnx")
    parser.add_argument(
        "--vec-normalize", type=Path, metavar="FILE", help="put a saved VecNormalize in the graph"
    )
    parser.add_argument(
        "--channels-last", action="store_true", help="take images as height, width, channels"
    )
    parser.add_argument("--action-masks", action="store_true", help="add an input for action masks")
    given = parser.parse_args(arguments)
    output = given.output or Path(f"{str(given.model).removesuffix('.zip')}.onnx")
    if output.suffix != ".onnx":  # This also keeps a slip from replacing the model.
        parser.error(f"the output's name must end in .onnx, unlike {output}")
    # It only reports that torchvision, which no policy needs, is not installed.
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    try:
        export_onnx(
            given.model,
            output,
            vec_normalize=given.vec_normalize,
            channels_last=given.channels_last,
            action_masks=given.action_masks,
        )
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {output}")
