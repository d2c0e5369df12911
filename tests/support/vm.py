"""A node that is a QEMU machine, with Debian's own kernel and systemd, on a `Network`'s bridge.

Its processor may be emulated, so its timings mean nothing. It ends with the test's process.
"""

import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nvmeopf import build
from nvmeopf.paths import cache_dir
from nvmeopf.system.locks import named_lock
from nvmeopf.units import MIB
from tests.support.network import BridgedNode
from tests.support.spdk import copy_as_deployed

_RECIPE = Path(__file__).with_name("vm_root.sh")
_OWN_RELEASE = platform.freedesktop_os_release()["VERSION_CODENAME"]
_BOOT_SECONDS = 600
_KERNEL_LINE = (
    "root=/dev/vda rw console=ttyS0 loglevel=5 net.ifnames=0 fsck.mode=skip mitigations=off "
    "no_timer_check cryptomgr.notests nosoftlockup systemd.show_status=error "
    "systemd.default_timeout_start_sec=600 "
    # No test needs these, and an emulated processor takes long over them.
    "modprobe.blacklist=cfg80211,drm systemd.mask=nvmf-autoconnect.service "
    "systemd.mask=sys-kernel-debug.mount systemd.mask=sys-kernel-tracing.mount"
)


@dataclass(frozen=True)
class Guest:
    """A release of Debian, and the packages that it has besides those of every guest."""

    release: str
    packages: str


# It runs what is built here.
LIKE_THIS_MACHINE = Guest(_OWN_RELEASE, os.environ.get("NVMEOPF_TEST_KERNEL", "linux-image-amd64"))
# Its kernel and its nvme-cli have DH-HMAC-CHAP and TLS, which Debian 12's lack.
DEBIAN_13 = Guest("trixie", "linux-image-amd64,ktls-utils")
# It has what the guides to RAID 1 and libvirt need.
HYPERVISOR = Guest(
    _OWN_RELEASE, "linux-image-amd64,mdadm,libvirt-daemon-system,libvirt-clients,qemu-system-x86"
)


def _apt_sources(release):
    """The lines that give this machine its own release, for `release`."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"]
    found = subprocess.check_output([*listing, "Component: main"], text=True).splitlines()
    suites = {_OWN_RELEASE + suffix: release + suffix for suffix in ("", "-security")}
    own = {f"{uri} {suites[suite]}" for uri, suite in map(str.split, found) if suite in suites}
    assert own, f"apt has no source for {_OWN_RELEASE}"
    return "".join(f"deb {line} main\n" for line in sorted(own))


@cache
def root_image(guest):
    """The folder of root.img, vmlinuz and initrd.img. The first call ever takes minutes."""
    sources = _apt_sources(guest.release)
    digest = hashlib.sha256(_RECIPE.read_bytes() + f"{sources}{guest}".encode()).hexdigest()[:16]
    folder = cache_dir().with_name("nvmeopf-test-vm") / digest
    folder.parent.mkdir(parents=True, exist_ok=True)
    with named_lock(folder.parent / "lock", digest):
        if not folder.exists():
            _make_root(folder.with_suffix(".partial"), guest, sources).rename(folder)
    return folder


def _make_root(folder, guest, sources):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    (folder / "sources.list").write_text(sources)
    # What it mounts and starts ends with it.
    apart = ["unshare", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
    command = ["setpriv", "--pdeathsig", "KILL", *apart, "sh", _RECIPE, folder, guest.release]
    made = subprocess.run([*command, folder / "sources.list", guest.packages], capture_output=True)
    assert made.returncode == 0, (made.stdout + made.stderr).decode(errors="replace")[-4000:]
    return folder


def _processor():
    offered = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    kvm = ["-accel", "kvm"] if offered and os.access("/dev/kvm", os.R_OK | os.W_OK) else []
    return [*kvm, "-accel", "tcg", "-cpu", "Nehalem"]


@dataclass(frozen=True)
class Drive:
    """An emulated NVMe drive. `options` and `namespace` go to QEMU's nvme and nvme-ns devices."""

    size: int = 256 * MIB
    block_size: int = 512
    options: str = ""
    namespace: str = ""


class Vm(BridgedNode):
    """`Vm(network, name).boot()` gives a node without nvmeopf, until `install_build()`.

    Drive N has the address `pci[N]`, the serial number and QEMU id driveN, and its blocks in
    `drive_files[N]`. The user `ops` has sudo, and `guest` does not. The guest reaches no mirror.
    """

    def __init__(
        self, network, name, *, user="root", cores=1, memory=1024 * MIB, drives=(), iommu=False,
        kernel_line="", qemu=(), guest=LIKE_THIS_MACHINE,
    ):  # fmt: skip
        self._root = root_image(guest)
        self.network, self.name = network, name
        self.address, host_key = network.register(name, user)
        self._number = int(self.address.rpartition(".")[2])
        self._port, self._process = f"vm{self._number}", None
        self.folder = network.folder / name
        self.folder.mkdir()
        self.log, self.qmp_socket = self.folder / "console.log", self.folder / "qmp"
        self.pci = [f"0000:00:{0x10 + n:02x}.0" for n in range(len(drives))]
        self.drive_files = [self.folder / f"drive{n}.img" for n in range(len(drives))]
        self._write_identity(host_key)
        self._command = [
            *self._machine(cores, memory, iommu, kernel_line),
            *self._root_and_link(),
            *(word for n, drive in enumerate(drives) for word in self._drive(n, drive)),
            *qemu,
        ]
        network.switch(f"ip tuntap add {self._port} mode tap; ip link set {self._port} up")
        network.nodes[name] = self

    def _write_identity(self, host_key):
        files = {
            "/etc/hostname": f"{self.name}\n",
            "/etc/hosts": f"127.0.0.1 localhost {self.name}\n",
            "/etc/systemd/network/eth0.network": "[Match]\nName=eth0\n[Network]\n"
            f"Address={self.address}/24\nLinkLocalAddressing=no\nIPv6AcceptRA=no\n",
            "/etc/ssh/test_authorized_keys": Path(f"{self.network.key}.pub").read_text(),
            "/etc/ssh/test_host_key": host_key.read_text(),
        }
        lines = [f"printf %s {shlex.quote(text)} >{path}" for path, text in files.items()]
        lines += ["chmod 600 /etc/ssh/test_host_key", f"hostname {self.name}", "sync", ""]
        (self.folder / "identity").write_text("\n".join(lines))

    def _machine(self, cores, memory, iommu, kernel_line):
        line = f"{_KERNEL_LINE} intel_iommu={'on' if iommu else 'off'} {kernel_line}"
        return [
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio"),
            *("-machine", "q35,kernel-irqchip=split,sata=off,smbus=off", *_processor()),
            *("-smp", str(cores), "-m", str(memory // MIB)),
            *(("-device", "intel-iommu,intremap=on,caching-mode=on,aw-bits=48") if iommu else ()),
            *("-kernel", self._root / "vmlinuz", "-initrd", self._root / "initrd.img"),
            *("-append", line, "-fw_cfg", f"opt/identity,file={self.folder}/identity"),
            *("-qmp", f"unix:{self.qmp_socket},server=on,wait=off", "-device", "virtio-rng-pci"),
        ]

    def _root_and_link(self):
        overlay = self.folder / "root.qcow2"
        backing = ["-f", "qcow2", "-F", "raw", "-b", self._root / "root.img"]
        subprocess.run(["qemu-img", "create", "-q", *backing, overlay], check=True)
        mac = f"02:00:00:00:00:{self._number:02x}"
        return [
            *("-drive", f"file={overlay},if=virtio,cache=unsafe,discard=unmap"),
            *("-netdev", f"tap,id=link,ifname={self._port},script=no,downscript=no"),
            *("-device", f"virtio-net-pci,netdev=link,romfile=,mac={mac}"),
        ]

    def _drive(self, n, drive):
        with self.drive_files[n].open("xb") as file:
            file.truncate(drive.size)
        controller = f"nvme,id=drive{n},serial=drive{n},addr={0x10 + n:x}.0,{drive.options}"
        sizes = f"logical_block_size={drive.block_size},physical_block_size={drive.block_size}"
        namespace = f"nvme-ns,bus=drive{n},drive=blocks{n},{sizes},{drive.namespace}"
        return [
            *("-drive", f"file={self.drive_files[n]},id=blocks{n},if=none,format=raw,discard=on"),
            *("-device", controller.rstrip(","), "-device", namespace.rstrip(",")),
        ]

    def boot(self):
        """With the files that it had."""
        self.reconnect()
        with self.log.open("a") as log:
            self._process = self.network.spawn(
                [*self.network.at_switch, *self._command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        self._wait_for_boot()
        return self

    def reboot(self):
        """In good order, by systemd."""
        self._ssh("systemctl reboot")
        self._wait_for_boot(after=self._boot_id)

    def _wait_for_boot(self, after=None):
        deadline = time.monotonic() + _BOOT_SECONDS
        while True:
            assert self._process.poll() is None, f"QEMU ended{self.console()}"
            assert time.monotonic() < deadline, f"it did not boot{self.console()}"
            asked = self._ssh("cat /proc/sys/kernel/random/boot_id")
            if asked.returncode == 0 and asked.stdout != after:
                self._boot_id = asked.stdout
                return
            time.sleep(1)

    def console(self):
        """The end of it, for a failure's message."""
        return f"\n--- the console of {self.name}:\n{self.log.read_text(errors='replace')[-4000:]}"

    @property
    def ssh(self):
        """Takes a shell's command line, and runs it as root."""
        options = ["-o", "ConnectTimeout=60", "-o", "ServerAliveInterval=20"]
        return ["ssh", "-F", str(self.network.config), *options, "-l", "root", self.name]

    def _ssh(self, command, stdin=subprocess.DEVNULL, timeout=600):
        return subprocess.run(
            [*self.ssh, command],
            stdin=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )

    def sh(self, script, status=0, *, stdin=subprocess.DEVNULL, timeout=600):
        """As root. Each call logs in anew, so put many commands in one."""
        done = self._ssh(f"exec sh -ec {shlex.quote(script)}", stdin, timeout)
        assert done.returncode == status, done.stdout + done.stderr + self.console()
        return done.stdout

    def copy_in(self, folder, destination):
        """What is in this machine's `folder`."""
        quoted = shlex.quote(str(destination))
        with subprocess.Popen(["tar", "-cC", folder, "."], stdout=subprocess.PIPE) as tar:
            self.sh(f"mkdir -p {quoted}; tar -xC {quoted} --no-same-owner", stdin=tar.stdout)
        assert tar.returncode == 0

    def install_build(self):
        """What the playbooks would, in a moment."""
        with tempfile.TemporaryDirectory() as folder:
            copy_as_deployed(built := Path(folder, "build"))
            self.copy_in(built, f"/opt/nvmeopf/builds/{build().id}")
        self.sh(f"cd /opt/nvmeopf; ln -sfn builds/{build().id} current; sync")

    def processes(self):
        """The names of those that live, systemd's own too, but for the kernel's and for logins."""
        listed = self.sh("exec ps -N --pid 1,2,$$ --ppid 2 -o state=,comm=").splitlines()
        names = [line[2:] for line in listed if line[0] != "Z"]
        return sorted(name for name in names if not name.startswith("sshd"))

    def qmp(self, command, **arguments):
        """What QEMU returns for one command."""
        with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as lines:
            sock.settimeout(60)
            sock.connect(str(self.qmp_socket))
            replies = (each for each in map(json.loads, lines) if "id" in each)
            for name, given in (("qmp_capabilities", {}), (command, arguments)):
                sock.sendall(json.dumps({"execute": name, "arguments": given, "id": 1}).encode())
                reply = next(replies)
                assert "return" in reply, reply
            return reply["return"]

    def crash(self):
        """As a power cut would, with no word to its peers. `boot()` brings it back."""
        self._process.kill()
        self._process.wait()
