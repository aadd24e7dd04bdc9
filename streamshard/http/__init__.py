"""The HTTP API, the probes and the dashboard: a plain ASGI application on an `AsyncClient`.

Only `server` and `connections` need the `http` extra. Commands reach them through `port`.
"""
