"""Progress bars."""

import threading
from typing import Any

from tqdm import tqdm


class _Bar(tqdm):
    """tqdm's own lock is a semaphore shared between processes, which a killed worker would leak."""


_Bar.set_lock(threading.RLock())


def progress_bar(wanted: bool, **options: Any) -> Any:
    """A tqdm bar that leaves no trace, and is silent unless standard error is a terminal."""
    return _Bar(leave=False, disable=None if wanted else True, **options)
