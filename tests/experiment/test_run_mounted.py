"""HDF5 programs on a mounted filesystem, and with targets on their own node."""

import pytest

import nvmeopf
from nvmeopf import ClusterSpec, InputError
from nvmeopf.experiment.runner import make_plan
from nvmeopf.experiment.testbed.pairs import pairs_of
from tests.support.network import needs_root

RANKS = {"class": "throughput", "count": 2, "pattern": "read", "io_size": "128KiB"}
BRIEF = {"tool": "hdf5", "options": {"particles": "64k"}, "tenants": {"tc": RANKS}, "repeats": 1}


def test_a_folder_is_compared_with_a_volume_and_left_as_it_was(tmp_path):
    (mount := tmp_path / "a mount").mkdir()
    (mount / "mine").write_text("kept")
    experiment = BRIEF | {"mount": str(mount), "sweep": {"stack": ["mounted", "opf"]}}
    result = nvmeopf.run(experiment, tmp_path / "out")
    frame = nvmeopf.load(result)
    assert (result.invalid, list(frame["stack"])) == ([], ["mounted"] * 2 + ["opf"] * 2)
    assert (frame["bytes_per_s"] > 0).all()
    assert list(frame["iops"].isna()) == list(frame["mean_us"].isna()) == [True] * 2 + [False] * 2
    assert [each.name for each in mount.iterdir()] == ["mine"]
    report = (tmp_path / "out/report.html").read_text()
    assert "a mount" in report
    assert "completed no I/O" not in report


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({}, "mount: this key is required"),
        ({"mount": "nfs"}, "must be an absolute path"),
        ({"mount": "/var/tmp", "tool": "load"}, "needs tool: hdf5 or h5bench"),
        ({"mount": "/no/such/folder"}, "there is no folder /no/such/folder"),
    ],
)
def test_a_mount_that_cannot_be_used_is_refused(changes, words, tmp_path):
    with pytest.raises(InputError, match=words):
        nvmeopf.run(BRIEF | {"stack": "mounted"} | changes, tmp_path)


@needs_root
@pytest.mark.slow
def test_nodes_that_do_not_share_the_folder_are_named(own_network, tmp_path):
    for name in "ab":
        own_network.add(name).sh("mount -t tmpfs own /mnt")
    nodes = {name: each | {"initiator": True} for name, each in own_network.cluster_nodes().items()}
    cluster = ClusterSpec(nodes=nodes, targets={"t": {"node": "a"}})
    with pytest.raises(nvmeopf.RunError, match=r"b does not see .* is not shared"):
        nvmeopf.run(BRIEF | {"stack": "mounted", "mount": "/mnt"}, tmp_path, cluster=cluster)


def test_near_targets_are_on_the_programs_node_and_only_they_use_shared_memory(tmp_path):
    experiment = BRIEF | {"pairs": 2, "near_targets": 1, "tenants": {"tc": RANKS | {"count": 1}}}
    assert list(nvmeopf.load(nvmeopf.run(experiment, tmp_path))["channel_used"]) == ["shm", "tcp"]
    nodes = {f"n{at}": {"ssh": f"n{at}", "address": f"192.0.2.{at + 1}"} for at in range(5)}
    targets = {f"t{at}": {"node": f"n{at}"} for at in range(4)}
    cluster = ClusterSpec(nodes=nodes, targets=targets)
    plan = make_plan("oaf-scale-out", "cluster", cluster=cluster, only={"near_targets": 1})
    found = [(each.node, each.initiators) for each in pairs_of(cluster, plan.points[0].setup)]
    assert found == [(node, ["n4"]) for node in ("n4", "n1", "n2", "n3")]
