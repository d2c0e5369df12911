"""The machine that the commands run on."""

import shlex
import shutil
import stat
from collections.abc import Iterator

from nvmeopf.builder.packages import require_packages
from nvmeopf.errors import BuildError, StoreError
from nvmeopf.paths import shipped
from nvmeopf.schema.doctor import Finding
from nvmeopf.service.context import Context
from nvmeopf.service.doctor.findings import About
from nvmeopf.window.stored import read_calibration


def home_findings(context: Context, *, has_ssh_nodes: bool) -> Iterator[Finding]:
    home, machine = About("the home"), About("this machine")
    if context.home.stat().st_mode & stat.S_IWOTH:
        fix = shlex.join(["chmod", "o-w", str(context.home)])
        yield home.warning("any user can write to it, which makes them an admin", fix)
    try:
        read_calibration(context.home)
    except StoreError as error:
        yield home.warning(f"tenants have uncalibrated windows: {error}", "nvmeopf tune")
    try:
        require_packages(shipped("datapath") / "packages.txt")
    except BuildError as error:
        problem, _, fix = str(error).partition("\nInstall them with: ")
        grade = machine.note if has_ssh_nodes else machine.error
        yield grade(problem, fix or "unset CC, or install that compiler")
    if has_ssh_nodes and not shutil.which("ssh"):
        yield machine.error("nvmeopf deploy needs ssh", "sudo apt-get install openssh-client")
