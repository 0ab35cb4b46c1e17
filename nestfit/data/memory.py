"""How much memory this process can use."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
UNKNOWN_MEMORY = 64 * 10**9


@cache
def memory_limit() -> int:
    """Return the machine's memory in bytes, or the container's or shell's limit if it is less."""
    if os.name != "posix":
        return UNKNOWN_MEMORY
    import resource

    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    for path in CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is no container, or its limit is "max"
            limits.append(int(Path(path).read_text()))
    return min(limit for limit in limits if limit > 0)
