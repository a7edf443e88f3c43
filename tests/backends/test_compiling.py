import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from threadpoolctl import threadpool_info

import sb3_extras
from sb3_extras import DelayedTD3
from sb3_extras._kernels import jit
from tests.support import small


def test_blas_settings_and_denormals_are_left_alone():
    model = small(DelayedTD3)
    before = threadpool_info()
    model.learn(15)
    assert threadpool_info() == before
    assert sys.float_info.min / 4 > 0


def test_kernels_work_with_no_writable_cache(monkeypatch):
    def refuse(function):
        raise RuntimeError("no locator available")

    monkeypatch.setattr(jit, "_DiskCache", refuse)
    assert jit.kernel(lambda x: x + 1)(2) == 3


def test_processes_share_a_cold_cache(tmp_path):
    program = (
        "import numpy, sys; from sb3_extras._kernels.finite import unfit_row as f;"
        "assert f(numpy.array([0, 1, numpy.nan], sys.argv[1])) == 2"
    )

    def run_together():
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        commands = [[sys.executable, "-c", program, dtype] for dtype in ("f4", "f8")]
        running = [
            subprocess.Popen(each, env=env, stderr=subprocess.PIPE, text=True) for each in commands
        ]
        return [(each.communicate()[1].count("compiling"), each.returncode) for each in running]

    assert run_together() == [(1, 0), (1, 0)]
    assert run_together() == [(0, 0), (0, 0)]


def python(program, *arguments, cwd=None, **variables):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(
        command, env=os.environ | variables, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_a_kernel_is_compiled_again_when_any_module_changes(tmp_path):
    package = tmp_path / "sb3_extras"
    shutil.copytree(
        Path(sb3_extras.__file__).parent, package, ignore=shutil.ignore_patterns("__py*")
    )
    (package / "__init__.py").write_text("")
    (package / "_uses.py").write_text(
        "from sb3_extras._kernels.jit import kernel\n"
        "from sb3_extras._value import VALUE\n"
        "value = kernel(lambda: VALUE)\n"
    )
    program = "from sb3_extras._uses import value; print(value())"
    for value, compiles in (("1", True), ("1", False), ("22", True)):
        (package / "_value.py").write_text(f"VALUE = {value}")
        done = python(program, cwd=tmp_path)
        assert (done.stdout.strip(), "compiling" in done.stderr) == (value, compiles)


def test_without_the_compiler_every_class_learns_on_torch():
    program = """
from tests.support import CLASSES, small
for cls in CLASSES:
    model = small(cls, prioritized_replay=True, normalize_observations=True).learn(15)
    assert (model.active_backend, model._n_updates) == ("torch", 5)
"""
    assert "NUMBA_DISABLE_JIT is set" in python(program, NUMBA_DISABLE_JIT="1").stderr


def test_the_kernels_are_chosen_by_what_numba_compiles_for():
    program = "from sb3_extras._kernels import processor as p; print(p.HAS_VECTOR_FMA, p.WIDTH)"
    is_arm = platform.machine().lower() in ("arm64", "aarch64")
    assert python(program, NUMBA_CPU_NAME="generic").stdout.split() == [str(is_arm), "16"]


NARROW_KERNELS = """
import sys, pytest, llvmlite.binding as llvm
from sb3_extras._kernels import elementwise, jit, processor, product
assert (processor.HAS_VECTOR_FMA, processor.WIDTH) == (True, 16)
assert not pytest.main(["-q", "-p", "no:cacheprovider", "tests/tape", "-k", sys.argv[1]])

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(features="+neon")
for function, job in [
    (product.multiply_by_dots, product.Product),
    (product.multiply_by_tiles, product.Product),
    (product.multiply_by_tiles, product.WideProduct),
    (elementwise.apply, elementwise.Elementwise),
]:
    compiled = jit.c_function(function, job._numba_type_, *[jit.numba.int64] * 2)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.triple, module.data_layout = arm.triple, str(arm.target_data)
    assert "fmla" in arm.emit_assembly(module)
"""


@pytest.mark.skipif(not llvm.get_host_cpu_features().get("avx2"), reason="It needs AVX2")
def test_the_narrow_kernels_are_right_on_avx2_and_compile_for_arm(tmp_path):
    """The other tests run the widest kernels that the processor has. ARM uses AVX2's widths."""
    target = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi"}
    python(NARROW_KERNELS, "product or accurate", NUMBA_CACHE_DIR=str(tmp_path), **target)
