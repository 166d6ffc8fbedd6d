"""Answering Ctrl-C while a library's routine runs."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def in_thread(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a routine that cannot be interrupted, and wait for it in a way that Ctrl-C ends."""
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[call], daemon=True).start()
    return future.result()
