"""nvmeopf serve"""

import signal
import sys
from pathlib import Path

import click

from nvmeopf.api.settings import ServerSettings
from nvmeopf.errors import InputError
from nvmeopf.units import parse_size

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8420, show_default=True)
@click.option("--workers", type=click.IntRange(1, 64), default=1, show_default=True)
@click.option("--tls-cert", type=_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=_FILE, help="Its key, unless that is in the same file.")
@click.option(
    "--tls-client-ca", type=_FILE, help="Require client certificates from this authority."
)
@click.option(
    "--max-request-size", type=parse_size, metavar="SIZE", default="256KiB", show_default=True
)
@click.option("--public-metrics", is_flag=True, help="Serve /metrics without a token.")
@click.option(
    "--device-folder",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    multiple=True,
    help="Let admins add file devices here, as well as under the home's devices/.",
)
def serve_command(
    host: str,
    port: int,
    workers: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    tls_client_ca: Path | None,
    max_request_size: int,
    public_metrics: bool,
    device_folder: tuple[Path, ...],
) -> None:
    """Serve the REST API, and restart targets that die. Targets go on when it stops."""
    from nvmeopf.api.server import Tls, serve

    if not tls_cert and (tls_key or tls_client_ca):
        raise InputError("is needed with --tls-key and --tls-client-ca", "--tls-cert")
    if not host:
        raise InputError("must not be empty; for every address, write 0.0.0.0", "--host")
    settings = ServerSettings(
        max_request_bytes=max_request_size,
        public_metrics=public_metrics,
        device_folders=list(device_folder),
    )
    tls = Tls(tls_cert, tls_key, tls_client_ca) if tls_cert else None
    # This is how a server ordinarily ends, and a supervisor reads any other status as failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    serve(host, port, workers=workers, tls=tls, settings=settings)
