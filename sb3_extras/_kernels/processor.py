"""How wide the kernels' vectors are. The choice is by what Numba compiles for, never by timing."""

import platform

from numba.core.registry import cpu_target

_, _NAME, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = frozenset(_FEATURE_LIST.split(","))

_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
_HAS_AVX512 = "+avx512f" in _FEATURES

# Without fused multiply-adds on whole vectors, our products would lose to BLAS.
HAS_VECTOR_FMA = _IS_ARM or {"+avx2", "+fma"} <= _FEATURES

# A product's tiles, in rows and floats. Each fills half of the vector registers.
TALL_TILE = (4, 64 if _HAS_AVX512 else 16)
# The fewer its rows, the more zeros a tile can skip. With one, AVX-512 would wait for its loads.
WIDE_TILE = (2, 128) if _HAS_AVX512 else (1, 64)
# A convolution takes the one that its filters fill best.
CONVOLUTION_TILES = ((6, 64), (8, 32), (8, 16)) if _HAS_AVX512 else ((6, 16), (8, 8))
# For elementwise work: two registers, or four on ARM.
WIDTH = 32 if _HAS_AVX512 else 16
