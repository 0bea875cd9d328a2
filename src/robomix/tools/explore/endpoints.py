"""Turns plain functions into the app's endpoints.

An endpoint is a blocking function of the workspace and the request's arguments. It runs on a worker
thread, and returns either data to send as JSON or a `Response`. A `RobomixError` reaches the page
as `{"error": message}`, where `api.js` raises it again.

>>> def length(workspace: Workspace, query: EpisodeId) -> Json:
...     return {"frames": workspace.current().openings[query.dataset].info.lengths[query.episode]}
>>> ROUTES = [get("/api/length", length, EpisodeId)]
"""

import asyncio
import json
import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from robomix.base import limits
from robomix.base.errors import ConfigError, RobomixError
from robomix.tools.explore.workspace import Workspace

Arguments = TypeVar("Arguments", bound=BaseModel)


class NoArguments(BaseModel):
    """The arguments of an endpoint that takes none."""


class EpisodeId(BaseModel):
    """The arguments that name one episode."""

    dataset: str
    episode: int = Field(ge=0, le=limits.POSITION)


def get(
    path: str,
    endpoint: Callable[[Workspace, Arguments], object],
    model: type[Arguments],
    *,
    is_polled: bool = False,
) -> Route:
    """Return a route that reads data. The query string is parsed as `model`.

    The background check waits while a request is answered, unless the route `is_polled`.
    """

    async def answer(request: Request) -> Response:
        query = dict(request.query_params)
        return await _run(request, endpoint, lambda: model.model_validate(query), is_polled)

    return Route(path, answer, methods=["GET"])


def post(
    path: str, endpoint: Callable[[Workspace, Arguments], object], model: type[Arguments]
) -> Route:
    """Return a route that may change something. The JSON body is parsed as `model`."""

    async def answer(request: Request) -> Response:
        body = await request.body()
        return await _run(request, endpoint, lambda: model.model_validate_json(body))

    return Route(path, answer, methods=["POST"])


def json_response(data: object, status: int = 200) -> Response:
    """Send `data`, which may hold NumPy values. NaN and infinity become null."""
    text = json.dumps(_plain(data), separators=(",", ":"))
    return Response(text, status, media_type="application/json")


async def _run(
    request: Request,
    endpoint: Callable[[Workspace, Arguments], object],
    parse: Callable[[], Arguments],
    is_polled: bool = False,
) -> Response:
    workspace: Workspace = request.app.state.workspace

    def work() -> Response:
        try:
            result = endpoint(workspace, _arguments(parse))
        except (RobomixError, OSError) as error:
            status = 400 if isinstance(error, ConfigError) else 422
            return json_response({"error": str(error)}, status)
        return result if isinstance(result, Response) else json_response(result)

    with nullcontext() if is_polled else workspace.inspector.giving_way():
        return await asyncio.wrap_future(request.app.state.pool.submit(work))


def _arguments(parse: Callable[[], Arguments]) -> Arguments:
    try:
        return parse()
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "body"
        raise ConfigError(f"The request's {place} is not valid. {first['msg']}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            return _plain(value.tolist())
        return value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value
