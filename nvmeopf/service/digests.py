"""What is stored in place of a secret or a request."""

import hashlib


def text_digest(text: str) -> str:
    """A fast hash is enough for a token: no dictionary holds 256 random bits."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
