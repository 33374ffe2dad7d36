"""Tuning glibc's allocator for training on a CPU."""

import ctypes
import os
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From glibc's malloc.h


@cache
def keep_freed_memory() -> None:
    """Let this process reuse the memory of large tensors, at the price of never giving it back.

    glibc returns each large block to the system, so every step on a CPU would fault its pages in again.
    """
    is_users_choice = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_users_choice:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
