"""Fills the cache before the tests, a folder to a process. Left to the tests, the cores compile the same kernels."""

import collections
import gc
from concurrent.futures import ProcessPoolExecutor

import occupancy  # noqa: F401
from occupancy.jit.kernels import Kernel

KERNELS = collections.defaultdict(list)
for each in gc.get_objects():
    if type(each) is Kernel:
        KERNELS[each.__module__.rpartition(".")[0]].append(each)


def compile_folder(folder):
    gc.freeze()
    gc.set_threshold(50_000)
    for kernel in KERNELS[folder]:
        kernel.dispatcher  # noqa: B018


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        list(pool.map(compile_folder, sorted(KERNELS, key=lambda folder: -len(KERNELS[folder]))))
