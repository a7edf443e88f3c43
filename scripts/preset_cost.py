"""Times a step of the strong presets beside one of stock SAC's defaults, on an idle core."""

import statistics

import torch
from stable_baselines3 import SAC

from sb3_extras import ACOff, DelayedTD3
from sb3_extras._benchmark.report.published import SCALE
from sb3_extras._benchmark.speed.worker import microseconds_per_step

ROUNDS = 5
OUR_WARM_UP, STOCK_WARM_UP = 1200, 120  # Both are past their first updates.
OUR_STEPS, STOCK_STEPS = 120, 30


def milliseconds(env: str) -> list[float]:
    """The medians of alternating rounds: SAC's, and then ours."""
    turns = [(SAC("MlpPolicy", env, device="cpu", seed=0).learn(STOCK_WARM_UP), STOCK_STEPS)]
    for cls in (ACOff, DelayedTD3):
        model = cls("MlpPolicy", env, device="cpu", seed=0, preset="strong")
        random_steps = model._warm_up_end(0)  # At most. They spare the actor's pass.
        turns.append((model.learn(OUR_WARM_UP + random_steps), OUR_STEPS))
    rounds = [[microseconds_per_step(*turn) / 1000 for turn in turns] for _ in range(ROUNDS)]
    return [*map(statistics.median, zip(*rounds, strict=True))]


def show(name: str, stock: float, *ours: float) -> None:
    cells = (f"{each:.1f} ({each / stock:.2f})" for each in ours)
    print(f"| {name} | {stock:.1f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| Env | SAC | `ACOff` | `DelayedTD3` |\n|---|---|---|---|")
    rows = []
    for env in SCALE:
        rows.append(milliseconds(env))
        show(env, *rows[-1])
    show("Mean", *map(statistics.fmean, zip(*rows, strict=True)))
