"""The runs behind the figures of docs/logs.md."""

import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

import sb3_extras
from sb3_extras import Log, OfflineEstimate, evaluate_offline, read_log
from scripts.demonstrations.peers import cloning
from scripts.demonstrations.tasks import policy_of, score
from scripts.logs.plants import NOISE, PLANTS, Policy, record, with_noise
from scripts.logs.tasks import TASKS, as_model

GAMMA, UPDATES = 0.99, 20_000
Result = dict[str, Any]

_READING = """
import json, re, sys, time
import pandas, sb3_extras
def peak(): return int(re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]) / 1e6
before, start = peak(), time.process_time()
sb3_extras.read_log(sys.argv[1], observations=[*"abcde"], actions="u", reward="r", episode="run")
print(json.dumps({"seconds": time.process_time() - start, "gigabytes": peak() - before}))
"""


@functools.lru_cache(1)
def _log(name: str, is_noisy: bool, seed: int) -> Log:
    task = TASKS[name]
    space = (env := task.make()).action_space
    policy = with_noise(task.controller(*task.weak), space, NOISE * is_noisy, seed)
    return read_log(record(env, policy, task.transitions, seed), action_space=space)


def _judged(found: OfflineEstimate, name: str, policy: Policy, seed: int) -> Result:
    names = "estimate", "interval", "logged", "unsupported_share", "is_supported"
    truth = TASKS[name].true_return(policy, GAMMA, seed)
    return {each: getattr(found, each) for each in names} | {"truth": truth}


def improvement(name: str, is_noisy: bool, learner: str, seed: int) -> Result:
    """With default arguments. The scores are undiscounted returns."""
    plant: Any = PLANTS[name]
    log = _log(name, is_noisy, seed)
    model = getattr(sb3_extras, learner)("MlpPolicy", log, seed=seed).pretrain(UPDATES)
    policies = {
        "logged": plant.controller(*plant.weak),
        "tuned": plant.controller(*plant.tuned),
        "own": policy_of(model),
    }
    scores = {key: plant.rewards(x, 500, seed).sum(axis=1).mean() for key, x in policies.items()}
    return {"scores": scores} | _judged(evaluate_offline(model, log), name, policies["own"], seed)


def estimates(name: str, is_noisy: bool, seed: int) -> Result:
    """Of the task's policies, and of a plain clone."""
    log, judged, seconds = _log(name, is_noisy, seed), [], []
    clone = cloning(log.content, log.action_space, 5_000, seed)[0]
    for policy in (clone, *TASKS[name].policies(seed)):
        start = time.process_time()
        found = evaluate_offline(as_model(policy, log, GAMMA), log)
        seconds.append(time.process_time() - start)
        judged.append(_judged(found, name, policy, seed))
    return {
        "clone": judged[0],
        "policies": judged[1:],
        "seconds": [seconds[0], np.mean(seconds[1:])],
    }


def balancing(learner: str, seed: int) -> Result:
    """Five logged episodes that never fall. The score after `pretrain`, and then during `learn`."""
    env = gym.make(name := "InvertedPendulum-v5")
    controller = with_noise(
        lambda x: x @ [[0.15], [4.5], [0.3], [0.6]], env.action_space, 0.02, seed
    )
    model = getattr(sb3_extras, learner)("MlpPolicy", name, seed=seed)
    model.load_demonstrations(record(env, controller, 5_000, seed)).pretrain(3_000)
    scores = [score(name, policy_of(model), 3)]
    for _ in range(5):
        model.learn(1_000, reset_num_timesteps=False)
        scores.append(score(name, policy_of(model), 3))
    return {"scores": scores}


def size(millions: int) -> Result:
    """One `read_log` of eight columns, one of them labels, in a process of its own."""
    random, count = np.random.default_rng(0), 10**6
    columns = {name: random.normal(50, 10, count).round(3) for name in "abcdur"}
    table = pd.DataFrame(
        {"run": np.arange(count) // 1000, "e": random.choice(["on", "off"], count)} | columns
    )
    header, *lines = table.to_csv(index=False).splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder) / "log.csv").open("w") as file:
            file.write(header)
            for part in range(millions):
                file.writelines(f"{part + 1}000{line}" for line in lines)
        command = [sys.executable, "-c", _READING, str(path)]
        return json.loads(subprocess.check_output(command)) | {
            "megabytes": path.stat().st_size / 1e6
        }
