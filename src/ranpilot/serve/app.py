"""The routes of both protocols, the bearer token, and errors in the protocols' form."""

import hmac
import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ranpilot.bundle.model import Model
from ranpilot.core.errors import InputError, RanpilotError, choices
from ranpilot.core.versions import versions
from ranpilot.serve import v1, v2
from ranpilot.serve.inference import Inference, status_of
from ranpilot.serve.limits import Refusal
from ranpilot.serve.metrics import CONTENT_TYPE, exposition
from ranpilot.serve.served import Served
from ranpilot.serve.values import shown, to_json

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_PROBES = {
    "/": {"status": "alive"},
    "/v2/health/live": {"live": True},
    "/v2/health/ready": {"ready": True, "live": True},
}


def build_app(models: Mapping[str, Model], *, token: str | None = None) -> Starlette:
    """Warm some models up, and return the ASGI application that serves them under these names.

    With a `token`, every route but the three health probes needs `Authorization: Bearer TOKEN`.
    """
    routes = _Routes(models)
    paths = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
    server = {"name": "ranpilot", "version": versions()["ranpilot"], "extensions": ["binary_tensor_data"]}
    fixed: dict[str, Any] = _PROBES | {"/v2": server}
    fixed |= {path: {"models": list(models)} for path in ("/v1/models", "/v2/models")}
    app = Starlette(
        routes=[
            Route("/v1/models/{name}:predict", routes.predict, methods=["POST"]),
            *(Route(f"{path}/infer", routes.infer, methods=["POST"]) for path in paths),
            *(Route(path, _fixed(content)) for path, content in fixed.items()),
            *(Route(path, routes.metadata) for path in paths),
            *(Route(f"{path}/ready", routes.ready) for path in paths),
            Route("/v1/models/{name}", routes.ready),
            Route("/metrics", routes.metrics),
        ],
        middleware=[Middleware(_Guard, token=token)] if token else [],
        exception_handlers={InputError: _refused, HTTPException: _no_route, Exception: _failed},
    )
    app.router.redirect_slashes = False
    return app


class _Routes:
    def __init__(self, models: Mapping[str, Model]) -> None:
        for name in models:
            if not _NAME.fullmatch(name):
                raise InputError(
                    f"{name!r} cannot name a model. Use up to 63 letters, digits, '.', '-' and '_'."
                )
        self.models = {name: Served(name, model) for name, model in models.items()}
        for served in self.models.values():
            served.warm_up()
        self.inference = Inference(self.models)

    async def predict(self, request: Request) -> Response:
        return await self.inference.respond(self._model(request), v1.Exchange, request)

    async def infer(self, request: Request) -> Response:
        return await self.inference.respond(self._model(request), v2.Exchange, request)

    async def metadata(self, request: Request) -> Response:
        return _json(v2.metadata(self._model(request)))

    async def ready(self, request: Request) -> Response:
        return _json({"name": self._model(request).name, "ready": True})

    async def metrics(self, request: Request) -> Response:
        return Response(exposition(self.inference.counts), media_type=CONTENT_TYPE)

    def _model(self, request: Request) -> Served:
        name, version = request.path_params["name"], request.path_params.get("version", v2.VERSION)
        if name.endswith(":predict"):
            raise Refusal(405, "Send :predict requests with POST, to /v1/models/NAME:predict.")
        if name not in self.models:
            raise Refusal(404, f"There is no model {shown(name)}. {choices(shown(name), self.models)}")
        if version != v2.VERSION:
            raise Refusal(
                404, f"The model {name} has no version {shown(version)}; its only one is {v2.VERSION}."
            )
        return self.models[name]


class _Guard:
    """Lets a request through if it is a health probe or carries the token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app, self.token = app, token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in _PROBES:
            scheme, _, given = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
            if not (hmac.compare_digest(given.strip(), self.token) and scheme.lower() == b"bearer"):
                error = {
                    "error": "The token is missing or wrong. Send the header Authorization: Bearer TOKEN."
                }
                await _json(error, 401, {"www-authenticate": "Bearer"})(scope, receive, send)
                return
        await self.app(scope, receive, send)


def _json(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def _fixed(content: Any) -> Callable[[Request], Awaitable[Response]]:
    async def respond(request: Request) -> Response:
        return _json(content)

    return respond


async def _refused(request: Request, error: Any) -> Response:
    return _json({"error": str(error)}, status_of(error))


async def _no_route(request: Request, error: Any) -> Response:
    message = (
        f"{error.detail}: {request.method} {shown(request.scope['path'])}. GET /v1/models lists the models."
    )
    return _json({"error": message}, error.status_code, error.headers)


async def _failed(request: Request, error: Exception) -> Response:
    """Answer a fault of ours. Starlette raises it again afterwards, and so it reaches the log."""
    cause = str(error) if isinstance(error, RanpilotError) else "The server's log says why."
    return _json({"error": f"The model failed on this request. {cause}"}, 500)
