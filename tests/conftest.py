import functools
import gc
import os
from pathlib import Path

from hypothesis import HealthCheck, settings
from numba.core.compiler_lock import global_compiler_lock

from occupancy.jit.kernels import Kernel

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Numba's compiler makes many objects, and the collector would go over all the libraries' each time."""
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_configure(config):
    """Under pytest-xdist, a worker waits for a kernel that another is compiling, and then loads it from the cache."""
    if not hasattr(config, "workerinput") or os.name != "posix":
        return
    import fcntl

    folder, build = Path(config.option.basetemp).parent, Kernel.dispatcher.func

    @functools.wraps(build)
    def in_turn(kernel):
        if not kernel.stamp:  # it is never cached
            return build(kernel)
        # Locks are taken from caller to callee, so they form no cycle. Numba's own keeps out our other threads.
        with global_compiler_lock, open(folder / f"{kernel.__module__}.{kernel.__qualname__}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return build(kernel)

    Kernel.dispatcher.func = in_turn
