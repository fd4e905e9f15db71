import time
from collections.abc import Iterator

from oloproof.console import tell


def polls(timeout_s: float, waiting_for: str) -> Iterator[None]:
    """Yields at once, then at growing intervals until the time is up."""
    deadline, pause = time.monotonic() + timeout_s, 1.0
    yield
    tell(f"Waiting up to {timeout_s:g} s for {waiting_for}.")
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 2, 30)
        yield
