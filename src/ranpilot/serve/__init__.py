"""The inference server: `server.serve` runs it, and `app.build_app` gives its ASGI application."""
