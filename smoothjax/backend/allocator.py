"""Keep the C library from handing XLA's scratch memory back to the system after every call.

glibc unmaps a large block as soon as it is freed. The next step then waits for the kernel to map
and clear the same pages again, which for a ResNet is a sixth of its time.
"""

import ctypes
import functools
import os
import platform

# The option numbers of mallopt(3), and the bytes that we ask for. glibc up to 2.34 rejects the
# first, and it must come first: either of the others would turn off the dynamic threshold.
_OPTIONS = {
    -3: 2**28,  # M_MMAP_THRESHOLD: smaller blocks come from the heaps.
    -1: 2**29,  # M_TRIM_THRESHOLD: this much free memory may stay on the main heap.
    -2: 2**26,  # M_TOP_PAD: a whole heap of a thread, so that an empty one stays open.
}


@functools.cache
def keep_freed_memory() -> bool:
    """Set glibc's allocator for this process, unless the user has. Returns whether it did."""
    tuned = "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    tuned |= any(
        f"MALLOC_{n}_" in os.environ for n in ("TRIM_THRESHOLD", "TOP_PAD", "MMAP_THRESHOLD")
    )
    if tuned or platform.libc_ver()[0] != "glibc":
        return False
    return all(ctypes.CDLL(None).mallopt(option, size) for option, size in _OPTIONS.items())
