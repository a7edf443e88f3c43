"""Makes Ctrl-C wait for the end of a write."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Runs the Python handlers of SIGINT and SIGTERM after the block, and not inside it.

    Torch's writer and `zipfile` turn a handler's exception into another one, or into an abort.
    """
    if threading.current_thread() is not threading.main_thread():  # Handlers run there only.
        yield
        return
    handlers = {
        number: handler
        for number in (signal.SIGINT.value, signal.SIGTERM.value)
        if callable(handler := signal.getsignal(number))
    }
    arrived: dict[int, FrameType | None] = {}
    try:
        with contextlib.ExitStack() as restorations:
            for number, handler in handlers.items():
                restorations.callback(signal.signal, number, handler)
                signal.signal(number, arrived.__setitem__)
            yield
    finally:
        for number, frame in arrived.items():
            handlers[number](number, frame)
