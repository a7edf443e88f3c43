import platform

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
