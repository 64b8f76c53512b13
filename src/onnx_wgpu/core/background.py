"""Work for a thread of its own, while this one waits outside Python."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def meanwhile(jobs: Iterator[object]) -> Iterator[None]:
    """Takes jobs for as long as the block lasts, and then waits for the one that has begun."""
    is_over = threading.Event()

    def work() -> None:
        while not is_over.is_set() and next(jobs, StopIteration) is not StopIteration:
            pass

    thread = threading.Thread(target=work, name="onnx-wgpu meanwhile")
    with suppress(RuntimeError):  # No thread can be had, so each is done when it is needed.
        thread.start()
    try:
        yield
    finally:
        is_over.set()
        if thread.is_alive():
            thread.join()
