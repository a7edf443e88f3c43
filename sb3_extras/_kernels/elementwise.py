"""The kernel that applies one of the formulas to rows of numbers."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from sb3_extras._kernels import lanes
from sb3_extras._kernels.formulas import ARITHMETIC, FORMULAS, Formulas
from sb3_extras._kernels.lanes import at, load_up_to, repeat
from sb3_extras._kernels.processor import WIDTH
from sb3_extras._kernels.program import GO_ON
from sb3_extras._kernels.struct import Integers, Pointer, Struct, pointer_to
from sb3_extras._kernels.vector_math import Vector

CODES = {name: code for code, name in enumerate(FORMULAS)}

_DoublePointer: Any = pointer_to(np.dtype(np.float64))


class Elementwise(Struct):
    """`out = formula(a, b, c, d)`. An operand is contiguous along a row if it varies there."""

    formula: int
    planes: int
    rows: int
    columns: int
    out: Pointer  # Contiguous. It may be one of the operands.
    a: Pointer
    b: Pointer
    c: Pointer
    d: Pointer
    steps: Integers  # For each operand: to the next plane, to the next row, and along a row.


class DoubleArithmetic(Struct):
    """`Elementwise` for float64, with two operands."""

    formula: int
    planes: int
    rows: int
    columns: int
    out: _DoublePointer
    a: _DoublePointer
    b: _DoublePointer
    steps: Integers


def _switch_over(formulas: Formulas) -> Callable[..., Any]:
    """A kernel function that applies the formula of a given code."""

    def emit(builder: Any, code: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        operands = [Vector(builder, value, a.type) for value in (a, b, c, d)]
        end, results = builder.append_basic_block(), [(a, builder.block)]
        switch = builder.switch(code, end)
        for name, formula in formulas.items():
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(code.type(CODES[name]), builder.block)
            used = operands[: len(inspect.signature(formula).parameters)]
            results.append((operands[0].of(formula(*used)), builder.block))
            builder.branch(end)
        builder.position_at_end(end)
        result = builder.phi(a.type)
        for value, block in results:
            result.add_incoming(value, block)
        return result

    return lanes.operation(1)(emit)


_formula, _arithmetic = _switch_over(FORMULAS), _switch_over(ARITHMETIC)
_zeros, _double_zeros = lanes.zeros_of(WIDTH), lanes.zeros_of(WIDTH, bits=64)


def apply(job: Elementwise, share: int, shares: int) -> int:
    zeros, steps, vectors = _zeros(), job.steps, -(-job.columns // WIDTH)
    a_varies, b_varies, c_varies, d_varies = steps[2], steps[5], steps[8], steps[11]
    start, stop = 0, job.columns
    if shares > 1:
        start, stop = vectors * share // shares * WIDTH, vectors * (share + 1) // shares * WIDTH
    for plane in range(job.planes):
        for row in range(job.rows):
            a_row = at(job.a, plane * steps[0] + row * steps[1])
            b_row = at(job.b, plane * steps[3] + row * steps[4])
            c_row = at(job.c, plane * steps[6] + row * steps[7])
            d_row = at(job.d, plane * steps[9] + row * steps[10])
            out = at(job.out, (plane * job.rows + row) * job.columns)
            for j in range(start, stop, WIDTH):
                count = job.columns - j
                a = load_up_to(zeros, at(a_row, j), count) if a_varies else repeat(zeros, a_row[0])
                b = load_up_to(zeros, at(b_row, j), count) if b_varies else repeat(zeros, b_row[0])
                c = load_up_to(zeros, at(c_row, j), count) if c_varies else repeat(zeros, c_row[0])
                d = load_up_to(zeros, at(d_row, j), count) if d_varies else repeat(zeros, d_row[0])
                lanes.store_up_to(at(out, j), _formula(job.formula, a, b, c, d), count)
    return GO_ON


def apply_to_doubles(job: DoubleArithmetic, share: int, shares: int) -> int:
    zeros, steps = _double_zeros(), job.steps
    for plane in range(job.planes):
        for row in range(job.rows):
            a_row = at(job.a, plane * steps[0] + row * steps[1])
            b_row = at(job.b, plane * steps[3] + row * steps[4])
            out = at(job.out, (plane * job.rows + row) * job.columns)
            for j in range(0, job.columns, WIDTH):
                count = job.columns - j
                a = load_up_to(zeros, at(a_row, j), count) if steps[2] else repeat(zeros, a_row[0])
                b = load_up_to(zeros, at(b_row, j), count) if steps[5] else repeat(zeros, b_row[0])
                lanes.store_up_to(at(out, j), _arithmetic(job.formula, a, b, a, a), count)
    return GO_ON
