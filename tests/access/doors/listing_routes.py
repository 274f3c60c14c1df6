"""`python listing_routes.py FILE MODULE` runs a service as usual, and writes each HTTP route that it serves to FILE."""

import runpy
import sys

from aiohttp import web


def note(routes):
    with open(FILE, "a") as file:
        file.writelines(f"{method} {path}\n" for method, path in routes)


def noting(original, routes_of):
    def method(self, *arguments, **options):
        original(self, *arguments, **options)
        note(routes_of(self))

    return method


FILE, MODULE = sys.argv.pop(1), sys.argv.pop(1)
web.UrlDispatcher.freeze = noting(
    web.UrlDispatcher.freeze, lambda table: ((route.method, route.resource.canonical) for route in table.routes())
)
if MODULE == "reach_gateway":
    from starlette.applications import Starlette

    from reach_gateway.openai.server import OpenAiServer

    Starlette.__init__ = noting(
        Starlette.__init__, lambda app: ((verb, route.path) for route in app.routes for verb in route.methods or "*")
    )
    OpenAiServer.__init__ = noting(OpenAiServer.__init__, lambda server: map(str.split, server.routes))
runpy.run_module(MODULE, run_name="__main__")
