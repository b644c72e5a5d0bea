"""How functions are compiled and cached, and the processor instructions that Numba lacks."""

CACHE_LINE = 64

PORTABLE = {
    "generic": "",
    "x86-64-v2": "cx16 popcnt sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
"""The processor levels that code can be compiled for, and what each needs beyond the one before."""
