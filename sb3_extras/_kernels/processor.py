"""How wide the kernels' vectors are. The choice is by what Numba compiles for, never by timing."""

import platform

from numba.core.registry import cpu_target

_, _NAME, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = frozenset(_FEATURE_LIST.split(","))

_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
_HAS_AVX512 = "+avx512f" in _FEATURES

# Without fused multiply-adds on whole vectors, our products would lose to BLAS.
HAS_VECTOR_FMA = _IS_ARM or {"+avx2", "+fma"} <= _FEATURES

# All in floats. Four rows of this width fill half of the processor's vector registers.
DENSE_WIDTH = 64 if _HAS_AVX512 else 16
# At least eight registers, so that a multiply-add never waits for the one before.
SPARSE_WIDTH = 128 if _HAS_AVX512 else 64
# For elementwise work: two registers, or four on ARM.
WIDTH = 32 if _HAS_AVX512 else 16
