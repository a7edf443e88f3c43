import ast
import os
import platform
import re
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


def test_a_new_entry_prunes_the_old_ones_of_other_sources(tmp_path):
    cache = jit._FilePerVersion(str(tmp_path), "f")
    old_but_ours, recent = cache._path("other types"), tmp_path / "f.0.1.nbc"
    bytecode, stale = tmp_path / "f.pyc", [tmp_path / "gone.0.nbc", tmp_path / "0.partial"]
    for path in (old_but_ours, bytecode, *stale):
        path.touch()
        os.utime(path, (0, 0))
    recent.touch()
    cache.save("types", 7)
    assert cache.load("types") == 7
    assert {*tmp_path.iterdir()} == {old_but_ours, recent, bytecode, cache._path("types")}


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


def test_a_kernel_is_compiled_again_only_when_a_module_with_kernels_changes(tmp_path):
    package = tmp_path / "sb3_extras"
    shutil.copytree(
        Path(sb3_extras.__file__).parent, package, ignore=shutil.ignore_patterns("__py*")
    )
    (package / "__init__.py").write_text("")
    (package / "_uses.py").write_text(
        "from sb3_extras._kernels.jit import kernel\n"
        "from sb3_extras._kernels.value import VALUE\n"
        "@kernel\n"
        "def value(): return VALUE\n"
    )
    program = "from sb3_extras._uses import value; print(value())"
    for run, (value, compiles) in enumerate([("1", True), ("1", False), ("22", True)]):
        (package / "_kernels" / "value.py").write_text(f"VALUE = {value}")
        (package / "_other.py").write_text(f"RUN = {run}")
        done = python(program, cwd=tmp_path)
        assert (done.stdout.strip(), "compiling" in done.stderr) == (value, compiles)


def taken_from_elsewhere(source, is_all_compiled):
    """Names from modules outside the digest that kernels use, or constants that they could."""
    root, tree = Path(sb3_extras.__file__).parents[1], ast.parse(source)
    inside = {".".join(p.relative_to(root).with_suffix("").parts) for p in jit._kernel_modules()}
    foreign = {
        each.asname or each.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sb3_extras")
        for each in node.names
        if not {node.module, f"{node.module}.{each.name}"} & inside
    }
    definitions = {
        name.id: node
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        for name in ast.walk(node)
        if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)
    }
    used, pending = set(), [n for n in tree.body if is_all_compiled or is_kernel(n)]
    while pending:
        names = {each.id for each in ast.walk(pending.pop()) if isinstance(each, ast.Name)} - used
        used |= names
        pending += [definitions[name] for name in names & definitions.keys()]
    return used & foreign


def is_kernel(node):
    return any("kernel" in ast.unparse(each) for each in getattr(node, "decorator_list", ()))


def test_no_kernel_takes_a_number_from_outside_the_digest():
    wrong = "from sb3_extras._checks import N\nM = 2 * N\n@kernel\ndef f(): return M"
    assert taken_from_elsewhere(wrong, False) == {"N"}
    inside = jit._kernel_modules()
    for path in Path(sb3_extras.__file__).parent.rglob("*.py"):
        source = path.read_text()
        if path in inside:
            assert not taken_from_elsewhere(source, path.parent.name == "_kernels"), path
        else:
            assert not re.search(r"\b(kernel|kernel_part|c_function)\(|@jit\.", source), path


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
