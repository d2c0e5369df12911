"""The machine that the commands run on."""

import shlex
import shutil
import stat
from collections.abc import Iterator

from nvmeopf.cluster.backup import lost_store
from nvmeopf.cluster.doctor.findings import About
from nvmeopf.errors import BuildError, StoreError
from nvmeopf.paths import shipped
from nvmeopf.schema.status import Finding
from nvmeopf.spdk.build import require_packages
from nvmeopf.store.context import Context
from nvmeopf.store.faults import StoreFaultError, disk_fault
from nvmeopf.window.stored import read_calibration


def store_fault(context: Context) -> StoreError | None:
    """Why the store cannot be relied on."""
    try:
        context.database.verify()
    except StoreError as error:
        return error
    return None


def store_findings(context: Context, fault: StoreError | None) -> Iterator[Finding]:
    faults = {"the store": fault or lost_store(context), "the home": disk_fault(context.home)}
    if str(faults["the store"]) == str(faults["the home"]):
        del faults["the home"]
    for subject, each in faults.items():
        if isinstance(each, StoreFaultError):
            yield Finding(severity="error", subject=subject, problem=each.problem, fix=each.fix)
        elif each:
            yield About(subject).error(
                str(each), "mend that, or set NVMEOPF_HOME to the right home"
            )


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
        yield machine.error("nodes over SSH need ssh", "sudo apt-get install openssh-client")
