"""The ASGI application."""

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from skerry.api.openai import routes as openai
from skerry.api.registry import Registry
from skerry.api.responses import json_response
from skerry.errors import SkerryError


def create_app(registry: Registry) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        # FastAPI would otherwise report to any collector that the environment names.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )

    async def health(_: Request) -> Response:
        for model in registry.models:
            if failure := model.supervisor.failure:
                return json_response({"status": "error", "reason": failure}, 503)
        return json_response({"status": "ok"})

    app.add_route("/health", health)
    openai.add_routes(app, registry)
    # Only the handler for Exception also has the traceback logged.
    for kind in (SkerryError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, openai.error_response)
    return app
