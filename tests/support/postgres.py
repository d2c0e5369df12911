"""A PostgreSQL server of the test's own, from Debian's packages."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from nvmeopf.system.machine import free_port
from tests.support.bench import eventually


@contextmanager
def postgres():
    """Its URL, without a database's name."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb")).parent
    # It refuses to run as root.
    user = "nobody" if os.geteuid() == 0 else None
    port = str(free_port("127.0.0.1"))
    with tempfile.TemporaryDirectory(prefix="opf-pg-", dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)
        quiet = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        create = [programs / "initdb", "-D", "data", "-U", "opf", "-E", "UTF8", "--locale=C"]
        subprocess.run([*create, "--auth=trust", "--no-sync"], check=True, **quiet)
        serve = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder]
        ready = [programs / "pg_isready", "-h", "127.0.0.1", "-p", port, "-U", "opf"]
        with subprocess.Popen(serve, stderr=subprocess.DEVNULL, **quiet) as server:
            try:
                eventually(lambda: subprocess.call(ready, **quiet) == 0)
                yield f"postgresql://opf@127.0.0.1:{port}"
            finally:
                server.send_signal(signal.SIGINT)
