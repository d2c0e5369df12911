"""Refuses a large request before anything parses it."""

from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nvmeopf.api.errors import error_response
from nvmeopf.errors import TooLargeError


@dataclass
class BodyLimit:
    """Counts what arrives, since a chunked request declares no length."""

    app: ASGIApp
    max_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        body, more = bytearray(), True
        while more and max(declared, len(body)) <= self.max_bytes:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message["body"]
            more = message.get("more_body", False)
        if max(declared, len(body)) > self.max_bytes:
            error = TooLargeError(f"a request's body may have at most {self.max_bytes} bytes")
            return await error_response(error)(scope, receive, send)
        unread = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self.app(scope, replay, send)
