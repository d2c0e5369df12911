"""A target that comes back on the same port with the same tenants, as the reconciler has it."""

from contextlib import ExitStack
from uuid import uuid4

from nvmeopf.spdk.config import TargetConfig
from nvmeopf.system.machine import free_port
from nvmeopf.units import MIB
from tests.support.bench import Bench, running_target
from tests.support.spdk import two_cores

_WITH_BOOT_ID = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'


class Restartable(Bench):
    """`devices(bench, is_first)` opens the devices. Hosts outlive a restart."""

    def __init__(self, folder, cleanup, devices, enter=(), **settings):
        where = {"core": two_cores()[0], "port": free_port("127.0.0.1")}
        self._spec = TargetConfig(**where, device_memory=64 * MIB, **settings)
        self._devices, self._boot_id, self._enter = devices, folder / "boot_id", list(enter)
        self._cleanup, self._running = cleanup, cleanup.enter_context(ExitStack())
        self.tenants = {}
        self.start(is_first=True)

    def tenant(self, name="t", *more, **options):
        self.tenants[name] = super().tenant(name, *more, **options)
        return self.tenants[name]

    def remove(self, tenant):
        super().remove(self.tenants.pop(tenant.name))

    def reboot(self):
        """From now on the target sees a machine that has been started again. It needs root."""
        self._boot_id.write_text(f"{uuid4()}\n")

    def start(self, is_first=False):
        self._running.close()
        enter = ["unshare", "--mount", "sh", "-c", _WITH_BOOT_ID, str(self._boot_id)]
        enter = [*(enter if self._boot_id.exists() else []), *self._enter]
        self.target = self._running.enter_context(running_target(self._spec, enter))
        self.call = self.target.call
        self._devices(self, is_first)
        for tenant in self.tenants.values():
            self.serve(tenant)
