"""How functions are compiled and cached, and the processor instructions that Numba lacks."""

CACHE_LINE = 64
