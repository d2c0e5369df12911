"""Runs the API's workers, and the reconciler beside them."""

import ipaddress
import logging.config
import multiprocessing
import os
import signal
import socket
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from nvmeopf.api.app import create_app
from nvmeopf.api.dependencies import ENVIRONMENT_KEY, ServerSettings
from nvmeopf.errors import InputError, StoreError
from nvmeopf.service import Service
from nvmeopf.system.machine import listening_socket

_log = logging.getLogger("nvmeopf")

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {
        name: {"handlers": ["stderr"], "level": level}
        for name, level in (
            ("nvmeopf", "INFO"),
            ("uvicorn.error", "WARNING"),
            ("uvicorn.access", "INFO"),
        )
    },
}


@dataclass(frozen=True)
class Tls:
    # Without it, the server speaks plain HTTP.
    certificate: Path | None = None
    # Not needed if it is in the certificate's file.
    key: Path | None = None
    # With this, clients need a certificate from it as well as a token.
    client_ca: Path | None = None

    def check(self) -> None:
        if not self.certificate:
            if self.key or self.client_ca:
                raise InputError("is needed with --tls-key and --tls-client-ca", "--tls-cert")
            return
        context, field = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), "--tls-cert, --tls-key"
        try:
            context.load_cert_chain(self.certificate, self.key, password="")
            field = "--tls-client-ca"
            if self.client_ca:
                context.load_verify_locations(self.client_ca)
        except OSError as error:
            raise InputError(f"not usable as PEM without a password: {error}", field) from error


def _end_with_parent(parent: multiprocessing.process.BaseProcess) -> None:
    """End this worker when its parent ends, or the next server would find the port in use."""
    parent.join()
    os.kill(os.getpid(), signal.SIGKILL)


def worker_app() -> FastAPI:
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_end_with_parent, args=[parent], daemon=True).start()
    settings = ServerSettings.model_validate_json(os.environ[ENVIRONMENT_KEY])
    service = Service(notify=_log.info)
    # Logs in to the nodes now, which can take longer than the first scrape may wait.
    with suppress(StoreError):
        service.stats(timeout=0)
    return create_app(service, settings)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = listening_socket(host, port)
    except (OSError, UnicodeError, TypeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else str(error)
        raise InputError(f"cannot listen on {host} port {port}: {reason}") from error
    # Connections inherit it. Without it each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(host: str, port: int, *, workers: int, tls: Tls, settings: ServerSettings) -> None:
    """Serve the home that the environment names, until a signal says to stop."""
    tls.check()
    if not host:
        raise InputError("must not be empty; for every address, write 0.0.0.0", "--host")
    logging.config.dictConfig(_LOGGING)
    with _listen(host, port) as listener, Service(notify=_log.info) as service:
        address, port = listener.getsockname()[:2]
        shown = f"[{address}]" if ":" in address else address
        _log.info("Serving on %s://%s:%d", "https" if tls.certificate else "http", shown, port)
        if not tls.certificate and not ipaddress.ip_address(address).is_loopback:
            _log.warning("Tokens will cross the network as plain text. Use --tls-cert")
        os.environ[ENVIRONMENT_KEY] = settings.model_dump_json()
        stop = threading.Event()
        watching = [stop, settings.audit_retention]
        threading.Thread(target=service.watch, args=watching, daemon=True).start()
        try:
            uvicorn.run(
                f"{__name__}:worker_app",
                factory=True,
                fd=listener.fileno(),
                workers=workers,
                log_config=_LOGGING,
                proxy_headers=False,
                server_header=False,
                timeout_graceful_shutdown=10,
                ssl_certfile=tls.certificate,
                ssl_keyfile=tls.key,
                ssl_ca_certs=str(tls.client_ca) if tls.client_ca else None,
                ssl_cert_reqs=ssl.CERT_REQUIRED if tls.client_ca else ssl.CERT_NONE,
            )
        finally:
            stop.set()
