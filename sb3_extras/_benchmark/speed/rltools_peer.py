"""RLtools as a peer: which builds of it this machine allows, and their settings."""

import ctypes.util
import importlib.util
import re
import sys
from importlib import metadata
from typing import Any

from sb3_extras._benchmark.speed.workloads import (
    GAMMA,
    LEARNING_STARTS,
    NOISE,
    POLICY_DELAY,
    RATE,
    TAU,
    Workload,
)

_ONE_THREAD = dict.fromkeys(("MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")


def _has_mkl() -> bool:
    try:
        return bool(metadata.version("mkl") and metadata.version("mkl-include"))
    except metadata.PackageNotFoundError:
        return False


def rltools_builds() -> dict[str, dict[str, str]]:
    """Each build's name and environment. Neither BLAS is the quicker at every size, so both run."""
    if not importlib.util.find_spec("rltools"):
        return {}
    builds = {}
    if sys.platform == "linux" and ctypes.util.find_library("openblas"):
        builds["rltools, OpenBLAS"] = _ONE_THREAD | {"RL_TOOLS_DISABLE_MKL": "1"}
    if sys.platform == "linux" and _has_mkl():
        builds["rltools, MKL"] = _ONE_THREAD | {"RL_TOOLS_FORCE_MKL": "1"}
    return builds or {"rltools": _ONE_THREAD}  # On macOS it uses Accelerate.


def rltools_settings(workload: Workload, build: str) -> dict[str, Any]:
    """The workload's settings under RLtools' names."""
    is_td3 = workload.stock == "TD3"
    interval = POLICY_DELAY if is_td3 else 1
    settings: dict[str, Any] = {
        "interface_name": re.sub(r"\W+", "_", f"{build} {workload.env} {workload.width}"),
        "force_blas": True,  # Otherwise it falls back to plain loops in silence.
        "enable_evaluation": False,
        "STEP_LIMIT": 10**9,  # It is compiled in, so it must not follow the command's flags.
        "REPLAY_BUFFER_CAP": workload.buffer_size,
        "N_WARMUP_STEPS": LEARNING_STARTS,
        "GAMMA": GAMMA,
        "OPTIMIZER_ALPHA": RATE,
        "CRITIC_TRAINING_INTERVAL": 1,
        "ACTOR_TRAINING_INTERVAL": interval,
        "CRITIC_TARGET_UPDATE_INTERVAL": interval,
    }
    for network in ("ACTOR", "CRITIC"):
        settings |= {
            f"{network}_BATCH_SIZE": workload.batch_size,
            f"{network}_HIDDEN_DIM": workload.width,
            f"{network}_NUM_LAYERS": 3,  # It counts the output layer.
            f"{network}_POLYAK": 1 - TAU,
        }
    if is_td3:
        settings |= {"ACTOR_TARGET_UPDATE_INTERVAL": interval, "EXPLORATION_NOISE": NOISE}
    return settings
