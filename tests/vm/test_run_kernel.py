"""Experiments through the Linux kernel's host and target, between a VM and a namespace node."""

import pytest

import nvmeopf
from nvmeopf import ClusterSpec, InputError, RunError
from nvmeopf.experiment.catalog import document_of
from nvmeopf.experiment.tools.fio import Fio
from nvmeopf.results.folder import ResultFolder
from nvmeopf.system.linux import kernel
from nvmeopf.units import MIB
from tests.support.network import needs_root
from tests.support.vm import Drive, Vm

pytestmark = needs_root

STATE = """
udevadm settle; ls /sys/class/block /sys/class/nvme-fabrics/ctl /sys/kernel/config/nullb
find /sys/kernel/config/nvmet; losetup; grep . /sys/module/nvme*_tcp/parameters/*
ls /sys/bus/pci/drivers/uio_pci_generic; pgrep -x 'fio|flock' || true
"""
GROUPS = {
    "ls": {"class": "latency", "pattern": "randread"},
    "tc": {"class": "throughput", "pattern": "randrw", "depth": 8},
}
# An emulated processor on a busy machine may take long over anything.
PATIENT = {"deadline": 900, "max_skew": 60}
BRIEF = {"seconds": 1, "warmup": 0.1, "repeats": 1, "device": {"size": "10MiB"}, **PATIENT}


@pytest.fixture(scope="module")
def vm(network):
    """Its drive is bound for SPDK. The node "near" has this machine's kernel and speed."""
    network.config.write_text(f"ConnectTimeout 120\n{network.config.read_text()}")
    made = Vm(network, "linux", cores=2, drives=[Drive(64 * MIB)]).boot()
    made.install_build()
    made.sh(f"""
        modprobe -a uio_pci_generic nvme-tcp nvmet-tcp loop; modprobe null_blk nr_devices=0
        udevadm settle; cd /sys/bus/pci/devices/{made.pci[0]}; echo uio_pci_generic >driver_override
        echo {made.pci[0]} >driver/unbind; echo {made.pci[0]} >/sys/bus/pci/drivers_probe
    """)
    network.add("near")
    yield made
    made.crash()


@pytest.fixture
def run(vm, network, tmp_path):
    """Runs an experiment with the target and tenants on those nodes. It leaves nothing behind."""

    def run(experiment, target="linux", host="linux", **options):
        nodes = network.cluster_nodes()
        nodes = {name: node | {"initiator": name == host} for name, node in nodes.items()}
        devices = {"spare": {"kind": "file", "size": "12MiB", "scratch": True}}
        if target == "linux":
            devices["ssd"] = {"kind": "nvme", "pci": vm.pci[0], "scratch": True}
        cluster = ClusterSpec(nodes=nodes, targets={"t": {"node": target, "devices": devices}})
        return nvmeopf.run(experiment, tmp_path, cluster=cluster, **options)

    before = vm.sh(STATE)
    yield run
    assert vm.sh(STATE) == before


def experiment(**keys):
    return {"tenants": GROUPS, **BRIEF, **keys}


def measured(result):
    frame = nvmeopf.load(result)
    assert result.invalid == []
    assert (frame["samples"] > 0).all()
    return frame


def before_fio(monkeypatch, look):
    """Calls `look` with each job, when its tenants are connected."""
    command = Fio.command
    monkeypatch.setattr(Fio, "command", lambda fio, job: (look(job), command(fio, job))[1])


def test_our_tools_are_plain_hosts_of_the_kernel_target(run):
    tenants = GROUPS | {"tc": GROUPS["tc"] | {"io_size": "64KiB"}}
    cases = [{"options": {"verify": True, "data_digest": True}}, {"tool": "perf"}]
    result = run(experiment(stack="kernel", tenants=tenants, cases=cases), host="near")
    frame = measured(result)
    assert frame["window"].isna().all()
    assert frame["target_cpu_us_per_io"].isna().all()
    load, perf = ResultFolder(result.path).read().measurements
    assert all(tenant.verified for tenant in load.tenants)
    assert not any(tenant.opf for tenant in load.tenants + perf.tenants)


def test_fio_reaches_the_spdk_targets_through_the_kernel_host(run):
    options = {"poll": True, "header_digest": True, "data_digest": True}
    sweep = {"stack": ["opf", "stock"], "knobs.idle_poll_us": [0, 40]}
    data = experiment(tool="fio", options=options, knobs={"poll_queues": 1}, sweep=sweep)
    frame = measured(run(data, target="near"))
    assert list(frame["stack"]) == ["opf", "opf", "stock", "stock"]
    assert set(frame["node"]) == {"linux"}


def test_each_knob_is_in_force(run, vm, monkeypatch):
    seen = []

    def look(job):
        disk, port = job.disks["ls-0"].path.name, job.server.spec.port
        show = f"""
            cat /sys/class/nvme-fabrics/ctl/nvme*/queue_count /sys/block/{disk[:-2]}c*/queue/io_poll
            cat /sys/module/nvmet_tcp/parameters/idle_poll_period_usecs
            grep -o '\\[.*\\]' /sys/block/{disk[:-2]}c*/queue/scheduler || echo '[none]'
            ss -Htn --tos state established dport = {port} | grep -o 'tos.*' | sort -u
            ss -Htn --tos state established sport = {port} | grep -o 'tos.*' | sort -u
        """
        seen.append(" ".join(vm.sh(show).split()))

    before_fio(monkeypatch, look)
    cases = [
        {"knobs": {"poll_queues": "cores", "idle_poll_us": 40, "socket_priority": 5}},
        {"knobs": {"io_queues": 1, "tos": 16}},
    ]
    keys = {"stack": "kernel", "tool": "fio", "options": {"poll": True}, "cases": cases}
    measured(run(experiment(tenants={"ls": GROUPS["ls"]}, **keys)))
    # The admin queue counts too. ss calls the priority class_id, and the tos 16 stands for 6.
    assert seen == [
        "5 1 40 [none]" + " tos:0 class_id:0x5" * 2,
        "2 0 0 [none]" + " tos:0x10 class_id:0x6" * 2,
    ]


def test_scratch_devices_serve_with_and_without_a_fabric(run):
    sweep = {"device": ["t/ssd", "t/spare"], "stack": ["local", "kernel"]}
    result = run(experiment(tool="fio", prepare="none", sweep=sweep))
    assert list(measured(result)["stack"]) == ["local", "local", "kernel", "kernel"] * 2


def test_a_drive_without_a_fabric_has_poll_queues_only_while_it_is_polled(run, vm, monkeypatch):
    seen = []
    show = "cat /sys/block/nvme*n1/queue/io_poll /sys/module/nvme/parameters/poll_queues"

    def look(job):
        seen.append((job.node_info.node.call(kernel.can_poll, job.disks["ls-0"].path), vm.sh(show)))

    before_fio(monkeypatch, look)
    keys = {"stack": "local", "tool": "fio", "device": "t/ssd", "prepare": "none"}
    measured(run(experiment(**keys, sweep={"options.poll": [True, False]})))
    assert set(seen) == {(False, "0\n0\n"), (True, "1\n2\n")}


def test_a_drive_whose_label_has_tenants_is_left_alone(run, vm, home):
    home.add("db")
    label = (home.path / "devices/t/d.img").read_bytes()[: 8 * MIB]
    with vm.drive_files[0].open("r+b") as drive:
        drive.write(label)
        drive.flush()
        before = vm.drive_files[0].read_bytes()
        with pytest.raises(RunError, match="has the volume of the tenant db, and was left alone"):
            run(experiment(stack="kernel", device="t/ssd"))
        assert vm.drive_files[0].read_bytes() == before
        drive.seek(0)
        drive.write(bytes(len(label)))


def test_volumes_that_vanish_under_fio_make_the_point_invalid(run, vm, monkeypatch):
    def disable(job):
        vm.sh(
            """systemd-run sh -c '
            until [ -e /tmp/nvmeopf-*/start ]; do sleep 0.5; done; sleep 2
            for each in /sys/kernel/config/nvmet/subsystems/*; do
                echo 0 >$each/namespaces/1/enable
            done'""".replace("$", "$$")
        )

    before_fio(monkeypatch, disable)
    tenants = {"tc": GROUPS["tc"] | {"count": 2}}
    result = run(experiment(stack="kernel", tool="fio", tenants=tenants, seconds=120))
    assert "an I/O failed" in result.invalid[0]
    assert nvmeopf.load(result)["iops"].isna().all()


def test_a_polled_request_that_would_be_split_makes_the_point_invalid(run):
    tenants = {"tc": GROUPS["tc"] | {"io_size": "1MiB"}}
    keys = {"stack": "local", "tool": "fio", "options": {"poll": True}, "prepare": "none"}
    (reason,) = run(experiment(tenants=tenants, **keys)).invalid
    assert "can be polled for at most" in reason


def test_rdma_needs_an_adapter_and_then_carries_fios_io(run, vm, monkeypatch):
    """Through soft-RoCE, which is Linux's RDMA adapter in software."""
    data = document_of("kernel-rdma").data | PATIENT
    only = {"tenants.tc.io_size": "4KiB", "stack": "kernel"}
    vm.sh("modprobe -a rdma_rxe nvme-rdma nvmet-rdma")
    with pytest.raises(InputError, match="the node linux has no RDMA adapter"):
        run(data, scale="smoke", only=only)
    vm.sh("rdma link add rxe0 type rxe netdev eth0")
    seen = set()
    before_fio(monkeypatch, lambda _: seen.add(vm.sh("sort -u /sys/class/nvme/*/transport")))
    result = run(data, scale="smoke", only=only | {"tenants.tc.depth": 1})
    assert set(measured(result)["fabric"]) == {"tcp", "rdma"}
    assert seen == {"tcp\n", "rdma\n"}


def test_more_queues_than_cores_are_refused(run):
    with pytest.raises(InputError, match=r"knobs.io_queues: .* the node linux has 2"):
        run(experiment(stack="kernel", tool="fio", knobs={"io_queues": 3}))


@pytest.mark.parametrize("name", ["kernel-knobs", "kernel-overhead", "kernel-interference"])
def test_a_shipped_experiment_runs_and_draws_its_figures(run, name):
    data = document_of(name).data | PATIENT
    result = run(data, scale="smoke")
    assert result.invalid == []
    assert (nvmeopf.load(result).groupby("point")["samples"].sum() > 0).all()
    assert {file.stem for file in (result.path / "figures").iterdir()} >= set(data["figures"])
