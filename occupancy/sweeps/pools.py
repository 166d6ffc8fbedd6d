"""Where work is done: in processes of our own, or on the workers of a Dask scheduler."""

import concurrent.futures
import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

Work = Callable[[], Any]
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "RAYON", "NUMBA")}
_SECONDS_TO_LEAVE = 5


class Lost(NamedTuple):
    """In place of the result of work that took its process down."""

    reason: str


def _end_with(parent: int) -> None:
    """A worker whose sweep was killed would otherwise wait for ever."""

    def watch() -> None:
        import psutil

        with contextlib.suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _leave_soon() -> None:
    """A thread that users' code left running must not keep its process from ending."""
    timer = threading.Timer(_SECONDS_TO_LEAVE, os._exit, (0,))
    timer.daemon = True
    timer.start()


def _dismiss(process: Any) -> None:
    """Let an idle process end of itself, so that it flushes its files and gives back its semaphores."""
    with contextlib.suppress(RuntimeError):  # it has died meanwhile
        process.submit(_leave_soon)
    process.shutdown()


class Processes(contextlib.ExitStack):
    """Up to `count` new processes, started as they are needed. Each is a pool of its own, so a crash costs one run."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        self._idle: list[Any] = []

    def __exit__(self, *error: Any) -> Any:
        with concurrent.futures.ThreadPoolExecutor(self.count) as threads:
            threads.map(_dismiss, self._idle)
        self._idle = []
        return super().__exit__(*error)

    def carry_out(self, works: Sequence[Work]) -> Iterator[tuple[int, Any]]:
        """The index and the result of each work, as they finish."""
        import loky

        waiting, running = enumerate(works), {}

        def start_next() -> None:
            if (item := next(waiting, None)) is not None:
                if not self._idle:
                    self._idle.append(
                        loky.ProcessPoolExecutor(1, initializer=_end_with, initargs=(os.getpid(),), env=_ONE_THREAD)
                    )
                    self.callback(self._idle[0].shutdown, kill_workers=True)
                process = self._idle.pop()
                running[process.submit(item[1])] = item[0], process

        for _ in range(self.count):
            start_next()
        while running:
            for future in concurrent.futures.wait(running, return_when="FIRST_COMPLETED").done:
                index, process = running.pop(future)
                if isinstance(future.exception(), loky.BrokenProcessPool):
                    result = Lost("its process crashed, or ran out of memory")
                else:
                    self._idle.append(process)
                    result = future.result()
                start_next()
                yield index, result


class Cluster(contextlib.ExitStack):
    """The workers of a Dask scheduler."""

    def __init__(self, address: str) -> None:
        super().__init__()
        try:
            import distributed
        except ImportError:
            raise ValueError("Dask is not installed; install this package with the extra [dask]") from None
        self.address = address
        self._client = self.enter_context(distributed.Client(address, timeout=15, set_as_default=False))

    def carry_out(self, works: Sequence[Work]) -> Iterator[tuple[int, Any]]:
        """The index and the result of each work, as they finish."""
        import distributed

        futures = {self._client.submit(work, pure=False): index for index, work in enumerate(works)}
        for future in distributed.as_completed(futures, loop=self._client.loop):
            index = futures.pop(future)
            try:
                yield index, future.result()
            except distributed.KilledWorker:
                yield index, Lost("it took down every worker that tried it")
            except distributed.client.FutureCancelledError as error:
                message = f"lost the scheduler at {self.address}; run the sweep again to resume ({error})"
                raise OSError(message) from None
