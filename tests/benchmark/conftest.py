import importlib
import sys
from pathlib import Path

import pytest

from sb3_extras._benchmark.runs.suite import load_suite

sys.path.insert(0, str(Path(__file__).parent))
importlib.import_module("benchmark_envs")

TINY_SUITE = """
seeds: {seeds}
steps: 200
evaluations: 3
episodes: 2
final_episodes: 4
algorithms: [tiny]
variants:
  tiny:
    algorithm: dqn
    settings: {{learning_rate: {rate}, train_freq: 8, policy_kwargs: {{net_arch: [8]}}}}
envs: {{{envs}}}
"""


@pytest.fixture
def tiny_suite(tmp_path):
    """Writes a suite whose runs take a fraction of a second, and returns its path."""

    def write(*envs, seeds=1, rate=0.05):
        path = tmp_path / "tiny.yml"
        path.write_text(TINY_SUITE.format(envs=", ".join(envs), seeds=seeds, rate=rate))
        return str(path)

    return write


@pytest.fixture
def load(tmp_path):
    """Loads a suite from its text or bytes."""

    def read(content):
        path = tmp_path / "suite.yml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_suite(str(path)).runs

    return read
