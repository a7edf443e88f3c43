"""Runs every example, and the Python blocks of the docs, with training cut short."""

import inspect
import re
import runpy
from importlib import import_module
from pathlib import Path

import pytest
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

import sb3_extras
from sb3_extras._glossary import arguments_of
from sb3_extras.zoo import register

FOR_OTHER_PARTS = ("latest_lengths", "sampling_arguments")  # Of the buffer.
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
    assert models
    for model in models:
        assert model._n_updates > 0
        assert all(parameter.isfinite().all() for parameter in model.policy.parameters())


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example(path, trained):
    runpy.run_path(str(path), run_name="__main__")
    assert_all_were_updated(trained)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_code_in_the_docs(page, trained):
    code = "\n".join(BLOCK.findall(page.read_text()))
    exec(compile(code, page.name, "exec"), {"__name__": "docs"})
    if ".learn(" in code:
        assert_all_were_updated(trained)
    else:
        assert re.search(r"^assert ", code, re.MULTILINE), "It trains nothing and checks nothing"


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def public_objects():
    packages = ("acoff", "per_dqn", "delayed_td3", "ou_ddpg")
    modules = [sb3_extras, *(import_module(f"sb3_extras.{name}.policies") for name in packages)]
    return [register, *(getattr(module, name) for module in modules for name in module.__all__)]


@pytest.mark.parametrize("public", public_objects(), ids=lambda each: each.__qualname__)
def test_every_argument_is_documented(public):
    """A method without a docstring overrides one of SB3's, or is not public."""
    methods = [
        method
        for name, method in inspect.getmembers(public, inspect.isroutine)
        if name[0] != "_" and name not in FOR_OTHER_PARTS and method.__doc__
        if (getattr(method, "__module__", None) or "").startswith("sb3_extras")
    ]
    for each in (public, *methods):
        documented = re.findall(r"^\s*:param (\w+):", each.__doc__, re.MULTILINE)
        assert sorted(documented) == sorted(arguments_of(each)), each.__qualname__


def test_the_site_lists_every_page_and_public_name():
    contents, reference = ((ROOT / name).read_text() for name in ("index.md", "docs/api.rst"))
    assert [page.name for page in PAGES[1:] if f"docs/{page.stem}\n" not in contents] == []
    assert [name for name in sb3_extras.__all__ if f"sb3_extras.{name}\n" not in reference] == []
