"""How large a request may be, and the error that carries an HTTP status."""

from ranpilot.core.errors import InputError

MOST_HEAD_BYTES = 2**16
MOST_BODY_BYTES = 2**24
MOST_HELD_BYTES = 2**28
"""Of all bodies that are being received or wait for their turn."""
MOST_ROWS = 100_000
MOST_STATE_NUMBERS = 2_000_000
MOST_TEXT_LENGTH = 256
MOST_UPLOAD_S = 60
MOST_SHUTDOWN_S = 25
"""Kubernetes kills a process 30 s after it has asked it to stop."""


class Refusal(InputError):
    """A request that is answered with another status than 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_rows(n_rows: int) -> None:
    """Refuse a request without rows, or with too many."""
    if n_rows < 1:
        raise InputError("The request has no rows. Send at least one.")
    if n_rows > MOST_ROWS:
        raise Refusal(413, f"The request has {n_rows:,} rows, and the limit is {MOST_ROWS:,}. Split it.")
