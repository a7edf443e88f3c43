"""Runs every example, and the Python blocks of the docs, with training cut short."""

import re
import runpy
from pathlib import Path

import pytest
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def trained(monkeypatch, tmp_path):
    """The models on which `learn` has been called."""
    models, learn = [], OffPolicyAlgorithm.learn

    def learn_briefly(self, total_timesteps, *args, **kwargs):
        self.learning_starts = min(self.learning_starts, 100)
        models.append(self)
        return learn(self, min(total_timesteps, 160), *args, **kwargs)

    monkeypatch.setattr(OffPolicyAlgorithm, "learn", learn_briefly)
    monkeypatch.chdir(tmp_path)
    return models


def assert_all_were_updated(models):
    for model in models:
        assert model._n_updates > 0
        assert all(parameter.isfinite().all() for parameter in model.policy.parameters())


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example(path, trained):
    runpy.run_path(str(path), run_name="__main__")
    assert trained
    assert_all_were_updated(trained)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_code_in_the_docs(page, trained):
    exec(
        compile("\n".join(BLOCK.findall(page.read_text())), page.name, "exec"), {"__name__": "docs"}
    )
    assert_all_were_updated(trained)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
