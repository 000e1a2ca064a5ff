"""How a process of ours ends when the system stops it, or runs out of disk or memory."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

from seqrec_cli.errors import SeqrecError

# torch, C++, DuckDB, Python's threads and the dynamic loader each report it in their own words.
_OUT_OF_MEMORY_SIGNS = (
    "DefaultCPUAllocator",
    "bad_alloc",
    "OutOfMemoryException",
    "can't start new thread",
    "failed to map segment",
)
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# Objects whose `interrupt()` ends a long native call, such as a DuckDB connection's query.
interruptible: WeakSet[Any] = WeakSet()


@contextmanager
def stopping_like_ctrl_c() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the stack, which removes temporary files, and exit 128 + N."""
    received: list[int] = []

    def stop(number: int, _frame: object) -> None:
        received.append(number)
        # Supervisors often send two signals, and the second must not interrupt the clean-up.
        if len(received) == 1 or number == signal.SIGINT:
            raise KeyboardInterrupt

    # A signal that is ignored, as under nohup, stays so.
    previous = {
        number: signal.signal(number, stop)
        for number in _STOP_SIGNALS
        if signal.getsignal(number) != signal.SIG_IGN
    }
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=_interrupt_on_signal, args=[reader], daemon=True).start()
    previous_writer = signal.set_wakeup_fd(writer)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous_writer)
        os.close(writer)
        for number, handler in previous.items():
            signal.signal(number, handler)
        if received:
            sys.exit(128 + received[0])


def _interrupt_on_signal(reader: int) -> None:
    """Python runs a signal's handler only after a native call returns, so a thread ends it."""
    while number := os.read(reader, 1):
        if number[0] in _STOP_SIGNALS:
            for each in list(interruptible):
                with suppress(Exception):  # It may be closed already.
                    each.interrupt()
    os.close(reader)


@contextmanager
def memory_errors(
    remedy: str = "Free some, or use less data or a smaller model.",
) -> Iterator[None]:
    """Report a lack of main memory as a SeqrecError."""
    try:
        yield
    except SeqrecError:
        raise
    except Exception as error:
        if not (
            isinstance(error, MemoryError)
            or getattr(error, "errno", None) == errno.ENOMEM
            or any(sign in f"{type(error).__name__}: {error}" for sign in _OUT_OF_MEMORY_SIGNS)
        ):
            raise
        raise SeqrecError(f"The machine ran out of memory. {remedy}") from error


@contextmanager
def system_errors() -> Iterator[None]:
    """Report a lack of memory, or a failure of the file system, as a SeqrecError."""
    try:
        with memory_errors():
            yield
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        raise SeqrecError(
            f"{error.strerror or error}{place}. Check free space and permissions."
        ) from error
