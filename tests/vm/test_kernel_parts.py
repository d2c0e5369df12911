"""Scratch block devices, the kernel's target and its host, as experiments hold them."""

from contextlib import ExitStack, contextmanager
from pathlib import Path
from uuid import uuid4

import pytest

from nvmeopf.errors import ConflictError, InputError, NodeError, NoSpaceError
from nvmeopf.system.linux import blocks, fabrics, kernel, nvmet
from nvmeopf.units import GIB, MIB
from tests.support.bench import eventually
from tests.support.disks import overwrite
from tests.support.network import needs_root
from tests.support.vm import Drive, Vm

pytestmark = needs_root

HOST = {"hostnqn": "nqn.2026-01.org.example:host", "hostid": str(uuid4())}
NVMET = "/sys/kernel/config/nvmet"
STATE = f"""
udevadm settle; ls /sys/class/block /sys/class/nvme-fabrics/ctl /srv /sys/kernel/config/nullb
find {NVMET}; losetup; grep . /sys/module/nvme*_tcp/parameters/*; ls /sys/bus/pci/drivers/*io*/
"""


@pytest.fixture(scope="module")
def vm(network):
    """Two drives are bound for SPDK. Somebody else has a port on the kernel's target."""
    drives = [Drive(64 * MIB), Drive(64 * MIB, 4096), Drive(64 * MIB)]
    made = Vm(network, "parts", cores=2, iommu=True, drives=drives).boot()
    made.sh(f"""
        modprobe -a vfio-pci uio_pci_generic nvme-tcp nvmet-tcp loop; modprobe null_blk nr_devices=0
        bind() {{
            cd /sys/bus/pci/devices/$1; echo $2 >driver_override; echo $1 >driver/unbind
            echo $1 >/sys/bus/pci/drivers_probe
        }}
        udevadm settle; bind {made.pci[0]} vfio-pci; bind {made.pci[1]} uio_pci_generic
        cd {NVMET}; mkdir ports/1 subsystems/nqn.theirs hosts/{HOST["hostnqn"]}
        cd ports/1; echo tcp >addr_trtype; echo ipv4 >addr_adrfam; echo 127.0.0.1 >addr_traddr
        echo 4000 >addr_trsvcid; ln -s {NVMET}/subsystems/nqn.theirs subsystems/
    """)
    yield made
    made.crash()


@pytest.fixture
def node(vm):
    """A test leaves the machine as it found it."""
    before, node = vm.sh(STATE), vm.connect()
    yield node
    node.close()
    assert vm.sh(STATE) == before


@contextmanager
def scratch(node, *arguments, **options):
    with node.hold(blocks.scratch, *arguments, **options) as held:
        yield held.call(blocks.Blocks.describe)


def subnqn(number):
    return f"nqn.2026-01.org.example:volume{number}"


def export(node, paths, port=4420, first=0, hostnqn=HOST["hostnqn"], **parameters):
    subsystems = [
        {"subnqn": subnqn(number), "device": path, "hostnqn": hostnqn}
        for number, path in enumerate(paths, first)
    ]
    return node.hold(nvmet.exported, "127.0.0.1", port, subsystems, **parameters)


@contextmanager
def connect(node, number, **settings):
    login = {"address": "127.0.0.1", "port": 4420, "subnqn": subnqn(number), **HOST, **settings}
    with node.hold(fabrics.connected, **login) as held:
        yield held.call(fabrics.Attachment.describe)


def refusal(kind, manager):
    with pytest.raises(kind) as caught, manager:
        pass
    return str(caught.value)


@pytest.mark.parametrize("medium", ["memory", "file", "vfio", "uio"])
def test_scratch_devices_are_equal_and_apart(vm, node, medium):
    where = {"memory": {}, "file": {"folder": Path("/srv")}}
    where |= {"vfio": {"pci": vm.pci[0]}, "uio": {"pci": vm.pci[1]}}
    with scratch(node, 3, 2 * MIB - 4096, **where[medium]) as made:
        assert (len(set(made.paths)), made.size) == (3, 2 * MIB)
        paths = " ".join(map(str, made.paths))
        sizes = vm.sh(f"""
            for path in {paths}; do
                yes $path | dd of=$path bs=1M count=2 iflag=fullblock oflag=direct status=none
            done
            udevadm settle
            for path in {paths}; do
                yes $path | cmp -n {2 * MIB} - $path; blockdev --getsize64 $path
            done
        """)
        assert sizes.split() == [str(2 * MIB)] * 3


def test_a_drive_is_shared_out_and_loses_its_label(vm, node):
    overwrite(vm.drive_files[0], 0, b"NVMEOPF\n")
    with scratch(node, 2, pci=vm.pci[0]) as made:
        assert made.size == 28 * MIB
        assert "a target or a run has it" in refusal(ConflictError, scratch(node, 1, pci=vm.pci[0]))
    assert vm.drive_files[0].read_bytes()[:8] == bytes(8)


def test_what_cannot_be_scratch_is_refused(vm, node):
    assert "no NVMe drive" in refusal(InputError, scratch(node, 1, pci="0000:00:00.0"))
    assert "no room" in refusal(NoSpaceError, scratch(node, 2, GIB, pci=vm.pci[0]))
    assert "no room" in refusal(NoSpaceError, scratch(node, 2, 99 * GIB, folder=Path("/srv")))
    assert "of memory" in refusal(NoSpaceError, scratch(node, 2, 99 * GIB))
    assert "run nvmeopf deploy" in refusal(ConflictError, scratch(node, 1, pci=vm.pci[2]))

    disk = "/dev/disk/by-id/nvme-QEMU_NVMe_Ctrl_drive2"
    vm.sh(f"mkfs.ext4 -q {disk}; mount {disk} /mnt; echo kept >/mnt/file")
    assert "is mounted at /mnt" in refusal(ConflictError, scratch(node, 1, pci=vm.pci[2]))
    assert "is mounted at /mnt" in refusal(ConflictError, export(node, [Path(disk)]))
    assert vm.sh("cat /mnt/file; umount /mnt") == "kept\n"

    vm.sh("systemd-run --unit=holder --service-type=exec -p StandardInput=file:/dev/uio0 sleep 600")
    assert "is open in sleep" in refusal(ConflictError, scratch(node, 1, pci=vm.pci[1]))
    vm.sh("systemctl stop holder")


def test_a_host_reaches_the_kernel_target_with_its_knobs(vm, node):
    knobs = {"io_queues": 1, "poll_queues": 1, "queue_size": 32, "so_priority": 5}
    with (
        scratch(node, 2, 4 * MIB) as made,
        export(node, made.paths, idle_poll_period_usecs=100, so_priority=3),
        connect(node, 0, header_digest=True, data_digest=True, **knobs) as tuned,
        connect(node, 1, tos=16) as plain,
    ):
        assert (tuned.queues, tuned.queue_size, plain.queues, plain.queue_size) == (2, 32, 2, 128)
        assert vm.sh("cat /sys/module/nvmet_tcp/parameters/*").split() == ["100", "3"]
        # ss calls the priority class_id. The type of service 16 stands for the priority 6.
        for end, priority in (("dport", 5), ("sport", 3)):
            sockets = vm.sh(f"ss -Htn --tos state established {end} = 4420 | grep -o 'tos.*'")
            marks = sorted(map(str.strip, sockets.splitlines()))
            assert marks == [f"tos:0 class_id:{priority:#x}"] * 3 + ["tos:0x10 class_id:0x6"] * 3
        assert "tos or so_priority" in refusal(InputError, connect(node, 2, tos=16, so_priority=5))
        job = "--name=a --rw=randwrite --size=256k --direct=1 --verify=crc32c --verify_state_save=0"
        vm.sh(f"""
            fio {job} --filename={tuned.path} --ioengine=io_uring --hipri
            cmp {tuned.path} {made.paths[0]}; cmp -n {4 * MIB} {plain.path} /dev/zero
        """)
        assert "connected already" in refusal(ConflictError, connect(node, 1))
        assert vm.sh(f"readlink -e {plain.path}") == f"{plain.device}\n"


def test_refusals_leave_the_rest_alone(vm, node):
    with scratch(node, 2, MIB) as made, export(node, made.paths[:1], so_priority=3):
        other = made.paths[1:]
        assert "already" in refusal(ConflictError, export(node, other, 4421, so_priority=3))
        assert "already in use" in refusal(NodeError, export(node, other, 4000, 1, so_priority=3))
        for priority in (4, None):
            clash = export(node, other, 4421, 1, so_priority=priority)
            assert "another run" in refusal(ConflictError, clash)
        assert "not a block device" in refusal(InputError, export(node, [Path("/srv")], 4421, 1))
        stranger = {"hostnqn": "nqn.2026-01.org.example:other", "hostid": str(uuid4())}
        assert "refused the host" in refusal(NodeError, connect(node, 0, so_priority=2, **stranger))
        assert "does not have" in refusal(NodeError, connect(node, 7))
        assert "cannot reach" in refusal(NodeError, connect(node, 0, port=4421))
        with export(node, other, 4421, 1, stranger["hostnqn"], so_priority=3), connect(node, 0):
            pass


def test_a_parameter_lasts_for_its_last_user_and_is_restored_after_a_kill(vm, node):
    priority = "nvmet_tcp", "so_priority"
    show = "cat /sys/module/nvmet_tcp/parameters/so_priority"
    with ExitStack() as last:
        with node.hold(kernel.parameter, *priority, 3):
            last.enter_context(node.hold(kernel.parameter, *priority, 3))
        assert vm.sh(show) == "3\n"
    assert vm.sh(show) == "0\n"

    doomed = vm.connect()
    with pytest.raises(NodeError), doomed.hold(kernel.parameter, *priority, 4):
        doomed.run(["sh", "-c", "kill -9 $PPID"])
    assert vm.sh(show) == "4\n"
    with node.hold(kernel.parameter, *priority, None):
        assert vm.sh(show) == "0\n"


def test_a_node_that_is_cut_off_cleans_up(vm, node):
    before = vm.sh(STATE)
    with pytest.raises(NodeError), ExitStack() as held:  # noqa: PT012
        media = [{}, {"folder": Path("/srv")}, {"pci": vm.pci[0]}]
        paths = [held.enter_context(scratch(node, 1, MIB, **each)).paths[0] for each in media]
        held.enter_context(export(node, paths, idle_poll_period_usecs=50, so_priority=1))
        for number in range(3):
            held.enter_context(connect(node, number, so_priority=2))
        assert vm.sh(STATE) != before
        seen = vm.log.read_text().count("agent gone")
        wait = "while pgrep -x python3; do sleep 1; done; echo agent gone >/dev/console"
        vm.sh(f"systemd-run sh -c '{wait}'")
        vm.cut_off()
        try:
            eventually(lambda: vm.log.read_text().count("agent gone") > seen, 300)
        finally:
            vm.reconnect()
    assert vm.sh(STATE) == before
