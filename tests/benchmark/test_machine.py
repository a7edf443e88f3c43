import platform
import subprocess

import pytest

from sb3_extras._benchmark import machine


@pytest.mark.parametrize(
    ("cpuinfo", "name"),
    [
        ("cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: EPYC\n\n", "EPYC (family 25, model 1)"),
        ("cpu family\t: 26\nmodel\t\t: 2\nmodel name\t: EPYC\n\n", "EPYC (family 26, model 2)"),
        ("model name\t: ARMv8\n", "ARMv8"),
        (None, "from platform"),
    ],
)
def test_the_processor_is_named_with_its_generation(tmp_path, monkeypatch, cpuinfo, name):
    if cpuinfo:
        (tmp_path / "cpuinfo").write_text(cpuinfo)
    monkeypatch.setattr(machine, "_CPUINFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(platform, "processor", lambda: "from platform")
    assert machine.describe_machine()["cpu"] == name


def test_a_checkout_is_named_by_its_commit_and_says_if_the_package_is_edited(tmp_path):
    assert machine.commit_of(tmp_path) == ""
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["commit", "--allow-empty", "-m", "Start"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)
    (tmp_path / "result.json").write_text("{}")
    assert machine.commit_of(tmp_path) == head[:7]
    (tmp_path / "sb3_extras").mkdir()
    (tmp_path / "sb3_extras" / "new.py").write_text("")
    assert machine.commit_of(tmp_path) == f"{head[:7]}, edited"
