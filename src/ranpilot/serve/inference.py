"""Answers inference requests: small ones on the event loop, large ones on a thread beside it."""

import asyncio
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from starlette.requests import Request
from starlette.responses import Response

from ranpilot.core.errors import InputError
from ranpilot.serve import v1, v2
from ranpilot.serve.limits import MOST_BODY_BYTES, MOST_HELD_BYTES, MOST_UPLOAD_S, Refusal
from ranpilot.serve.metrics import Counts
from ranpilot.serve.served import Served

Exchange = v1.Exchange | v2.Exchange
Value = TypeVar("Value")

_QUICK_BYTES, _QUICK_ROWS = 2**17, 32  # up to here, handing over to a thread costs more than it spares


class Inference:
    """The models' counts, and the memory that requests hold. Nothing else outlives a request."""

    def __init__(self, models: Mapping[str, Served]) -> None:
        self.counts = {name: Counts() for name in models}
        self._held_bytes = 0
        self._thread = ThreadPoolExecutor(1, "ranpilot-large-requests")

    async def respond(self, served: Served, kind: type[Exchange], request: Request) -> Response:
        """Read a request in one of the protocols, and return the model's answer."""
        started, counts, status = time.perf_counter(), self.counts[served.name], 500
        pieces: list[bytes] = []
        try:
            headers = dict(request.scope["headers"])
            await self._receive(request, headers, pieces)
            body, json_length = b"".join(pieces), headers.get(v2.JSON_LENGTH.encode())
            arguments = (served, body, None if json_length is None else json_length.decode("latin-1"))
            quick = len(body) <= _QUICK_BYTES
            exchange = kind(*arguments) if quick else await self._aside(kind, *arguments)
            n_rows = exchange.question.n_rows
            if quick and n_rows <= _QUICK_ROWS:
                response, n_fallbacks = _decide(served, exchange)
            else:
                response, n_fallbacks = await self._aside(_decide, served, exchange)
            counts.decided(n_rows, n_fallbacks, time.perf_counter() - started)
            status = 200
            return response
        except InputError as error:
            status = status_of(error)
            raise
        finally:
            self._held_bytes -= sum(map(len, pieces))
            counts.requests[kind.protocol, status] += 1

    async def _aside(self, work: Callable[..., Value], *arguments: Any) -> Value:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

    async def _receive(self, request: Request, headers: Mapping[bytes, bytes], pieces: list[bytes]) -> None:
        """Add the body to `pieces`, which count as held. A body that announces too much is not read at all."""
        if headers.get(b"content-encoding", b"identity") != b"identity":
            raise Refusal(415, "The body is compressed. Send it without a Content-Encoding.")
        n_bytes, announced = 0, int(headers.get(b"content-length", 0))
        try:
            async with asyncio.timeout(MOST_UPLOAD_S):
                while max(n_bytes, announced) <= MOST_BODY_BYTES:
                    message = await request.receive()
                    if message["type"] != "http.request":
                        raise InputError("The connection closed before the body had arrived.")
                    pieces.append(message.get("body", b""))
                    n_bytes += len(pieces[-1])
                    self._held_bytes += len(pieces[-1])
                    if n_bytes > _QUICK_BYTES and self._held_bytes > MOST_HELD_BYTES:
                        raise Refusal(503, "Too many large requests are waiting. Try again shortly.")
                    if n_bytes <= MOST_BODY_BYTES and not message.get("more_body"):
                        return
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {MOST_UPLOAD_S} s.") from None
        raise Refusal(
            413, f"The body is larger than the limit of {MOST_BODY_BYTES:,} bytes. Send fewer rows."
        )


def status_of(error: InputError) -> int:
    """Return the HTTP status of a bad request."""
    return error.status if isinstance(error, Refusal) else 400


def _decide(served: Served, exchange: Exchange) -> tuple[Response, int]:
    with np.errstate(all="ignore"):  # a client's extreme values must not fill the log with warnings
        answer = served.answer(exchange.question)
    body, json_length = exchange.reply(answer)
    if json_length is None:
        response = Response(body, media_type="application/json")
    else:
        response = Response(
            body, headers={v2.JSON_LENGTH: str(json_length)}, media_type="application/octet-stream"
        )
    return response, int(np.count_nonzero(answer["fallback"]))
