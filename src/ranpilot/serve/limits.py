"""How large a request may be, and the error that carries an HTTP status."""

from ranpilot.core.errors import InputError

MOST_HEAD_BYTES = 2**16
MOST_BODY_BYTES = 2**24
MOST_HELD_BYTES = 2**28
"""Of all bodies that are being received or wait for their turn."""
MOST_ROWS = 100_000
MOST_VALUES = 4_000_000
"""Rows times the model's inputs, sent or not."""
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
