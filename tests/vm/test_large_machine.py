"""A target on a high core, with its hugepages on high NUMA nodes, of which one has no core."""

from nvmeopf import Up
from nvmeopf.system.machine import target_cores
from nvmeopf.units import MIB
from tests.support.hosts.verifier import store
from tests.support.network import needs_root
from tests.support.vm import Drive
from tests.vm.drives import PATIENT

pytestmark = needs_root

CORE = 129
# Each node's memory in MiB, and its cores.
NODES = [(512, "0-124"), *((128, f"{core}") for core in range(125, 129)), (640, CORE), (640, None)]


def numa_arguments():
    for number, (mib, cores) in enumerate(NODES):
        cpus = f",cpus={cores}" if cores else ""
        yield from ("-object", f"memory-backend-ram,id=ram{number},size={mib}M")
        yield from ("-numa", f"node,nodeid={number},memdev=ram{number}{cpus}")


def test_a_drive_is_served_from_core_129_and_the_memory_of_nodes_5_and_6(new_vm, new_home):
    hardware = {"cores": CORE + 1, "memory": sum(mib for mib, _ in NODES) * MIB}
    # The other cores stay offline, which spares the emulator.
    line = "maxcpus=1 modprobe.blacklist=nvme,cfg80211"
    vm = new_vm(
        "large", **hardware, drives=[Drive(32 * MIB)], kernel_line=line, qemu=[*numa_arguments()]
    )
    vm.install_build()
    vm.sh(f"""
        cd /sys/devices/system; echo 1 >cpu/cpu{CORE}/online; test -e node/node5/cpu{CORE}
        echo 220 | tee node/node[56]/hugepages/hugepages-2048kB/nr_hugepages
        modprobe uio_pci_generic
        echo uio_pci_generic >/sys/bus/pci/devices/{vm.pci[0]}/driver_override
        echo {vm.pci[0]} >/sys/bus/pci/drivers_probe
    """)
    assert CORE in vm.connect().call(target_cores)

    home, devices = new_home(), {"ssd": {"kind": "nvme", "pci": vm.pci[0]}}
    cluster = {
        "nodes": {"large": {"ssh": "large", "address": vm.address}},
        "targets": {"t": {"cores": [CORE], "devices": devices}},
    }
    (target,) = home.cluster.up(Up(cluster=cluster)).targets
    host = home.host(home.add(device="ssd"), **PATIENT)
    data = store(host)
    assert host.read(0, len(data)) == data
    assert vm.sh(f"taskset -cp {target.pid}").split()[-1] == str(CORE)
    home.cluster.down()
