"""Times a step of ACOff's strong preset against one of its default, in alternating rounds."""

import statistics

import torch

from sb3_extras import ACOff
from sb3_extras._benchmark.speed.tables import speed_up
from sb3_extras._benchmark.speed.worker import microseconds_per_step

ENVS = ("HalfCheetah-v4", "Hopper-v4", "Walker2d-v4", "Ant-v4", "Humanoid-v4")
WARM_UP = 6000  # Past the five random episodes of the longest.
ROUNDS, STEPS = 7, 300


def row(env: str) -> str:
    options = {"buffer_size": 100_000, "seed": 0, "device": "cpu"}
    models = [
        ACOff("MlpPolicy", env, preset=preset, **options).learn(WARM_UP)
        for preset in (None, "strong")
    ]
    rounds = [[microseconds_per_step(model, STEPS) for model in models] for _ in range(ROUNDS)]
    default, strong = map(list, zip(*rounds, strict=True))
    medians = " | ".join(f"{statistics.median(times):,.0f}" for times in (default, strong))
    return f"| {env} | {medians} | {speed_up(strong, default):.2f} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Env | Default (us) | Preset (us) | Ratio |\n|---|---|---|---|")
    for name in ENVS:
        print(row(name), flush=True)
