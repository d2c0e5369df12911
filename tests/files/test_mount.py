"""`nvmeopf mount`, and the mount that `nvmeopf exec` gives its command."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from nvmeopf import InputError, TargetError, Tuning, VolumeFiles, execute, mount
from nvmeopf.files import mpi
from nvmeopf.files.daemon import mount_program
from nvmeopf.units import MIB
from tests.support.bench import eventually
from tests.support.command import NVMEOPF, marked_processes, nvmeopf, start
from tests.support.home import file_device
from tests.support.mpi import PYTHON, mpirun, without_launcher_race
from tests.support.user import USER_ID, WITHOUT_USER_NAMESPACES, as_user, needs_fuse

pytestmark = needs_fuse

RANKS = Path(__file__).with_name("programs") / "ranks_with_files.py"
EXEC = ["exec", "--tenant=sim", "--mpicc=none"]
PIPED = {"stdin": subprocess.PIPE}


@pytest.fixture
def tenant(home):
    # So that no command has to tell of a build.
    mpi.library("sh", "none"), mount_program()
    return home.add("sim", size="32MiB")


@pytest.fixture
def folder(tmp_path):
    (made := tmp_path / "a, b").mkdir()
    return made


def stored(tenant, tmp_path, name):
    VolumeFiles.of(tenant).get(name, tmp_path / "copy", replace=True)
    return (tmp_path / "copy").read_text()


def is_mounted(folder, pid="self"):
    return f" {folder} ".replace(", ", ",\\040") in Path(f"/proc/{pid}/mountinfo").read_text()


def server_among(marked):
    """Of opf-mount's two processes, the other one is its child."""
    both = {pid for pid, name in marked.items() if name == "opf-mount"}
    return next(pid for pid in both if Path(f"/proc/{pid}/task/{pid}/children").read_text())


@pytest.mark.parametrize("end", ["SIGTERM", "fusermount3", "SIGKILL", "SIGKILL of the server"])
def test_a_mount_leaves_nothing_however_it_ends(home, tenant, folder, tmp_path, own_tmp, end):
    environment = home.env | {"TMPDIR": own_tmp}
    with start("mount", "--tenant=sim", "--stats", folder, env=environment) as process:
        assert str(folder) in process.stdout.readline()
        (folder / "f").write_text("kept")
        if end == "fusermount3":
            subprocess.run(["fusermount3", "-u", folder], check=True)
        elif end == "SIGKILL of the server":
            os.kill(server_among(marked_processes(own_tmp)), signal.SIGKILL)
        else:
            process.send_signal(signal.Signals[end])
        errors = process.communicate()[1]
    status, said = {"SIGKILL": (-9, ""), "SIGKILL of the server": (1, "died")}.get(end, (0, "p99"))
    assert (process.returncode, said in errors) == (status, True), errors
    eventually(lambda: not marked_processes(own_tmp))
    assert (is_mounted(folder), list(folder.iterdir())) == (False, [])
    assert stored(tenant, tmp_path, "f") == "kept"


def test_a_mount_refuses_a_bad_folder_and_tells_of_a_failed_write(tenant, folder, tmp_path):
    for bad, message in {tmp_path: "is not empty", tmp_path / "absent": "No such file"}.items():
        with pytest.raises(InputError, match=message), mount(tenant, bad):
            pass
    with pytest.raises(TargetError, match="the volume is full"), mount(tenant, folder):
        subprocess.run(["dd", "if=/dev/zero", f"of={folder}/f", "bs=1M"], capture_output=True)


def test_an_unmount_writes_out_a_file_that_is_still_mapped(tenant, folder, tmp_path):
    program = (
        "import mmap, sys; file = open(sys.argv[1], 'r+b'); pages = mmap.mmap(file.fileno(), 0)\n"
        "pages[:] = b'new'; print(flush=True); sys.stdin.read()"
    )
    with mount(tenant, folder):
        (folder / "f").write_text("old")
        mapper = start("-c", program, folder / "f", program=[PYTHON], **PIPED)
        mapper.stdout.readline()
    with mapper:
        assert stored(tenant, tmp_path, "f") == "new"


def test_large_transfers_on_shared_memory_are_not_copied(tenant, folder):
    data = os.urandom(16 * MIB)
    with mount(tenant, folder, tuning=Tuning(channel="shm", io_size=4096)) as mounted:
        (folder / "f").write_bytes(data)
        assert (folder / "f").read_bytes() == data
    (report,) = mounted.result.processes
    assert report.throughput.written_bytes >= len(data) <= report.throughput.read_bytes
    # Those of the file table are.
    assert report.copies < report.throughput.writes / 10


def test_only_the_command_sees_its_folder_and_jobs_can_share_one(home, tenant, folder, tmp_path):
    script = "echo $0 >out/$0; echo $0 >$0; echo; read -r _; cat out/a out/b"
    options = {"env": home.env, "cwd": folder, **PIPED}
    jobs = [start(*EXEC, "--at=out", "sh", "-ec", script, name, **options) for name in "ab"]
    assert [job.stdout.readline() for job in jobs] == ["\n", "\n"]
    assert not is_mounted(folder / "out")
    for job in jobs:
        assert (job.communicate("\n"), job.returncode) == (("a\nb\n", ""), 0)
    assert sorted(path.name for path in folder.iterdir()) == ["a", "b"]
    # The top folder is a copy, where a new file would be lost.
    script = "cp /bin/echo /opf; ! touch /nvmeopf-test 2>/dev/null"
    assert execute(tenant, ["sh", "-ec", script], mpicc="none").status == 0
    assert execute(tenant, ["/opf/echo"], mpicc="none").status == 0
    nested = [*NVMEOPF, *EXEC, "--at=/opf2", "sh", "-c", "/opf2/echo hi >/opf2/x; cat /opf/x"]
    assert home.command(*EXEC, *nested) == ("hi\n", "")
    assert not Path("/opf").exists()


@pytest.mark.parametrize("end", ["background", "SIGKILL"])
def test_a_process_that_outlives_exec_keeps_its_files(home, tenant, folder, tmp_path, own_tmp, end):
    os.mkfifo(go := tmp_path / "go")
    script = f"echo a >out/f; (cat {go}; echo b >>out/f) >/dev/null 2>&1 & echo; read -r _"
    options = {"env": home.env | {"TMPDIR": own_tmp}, "cwd": folder, **PIPED}
    with start(*EXEC, "--at=out", f"--report={tmp_path}/r", "sh", "-c", script, **options) as job:
        job.stdout.readline()
        if end == "SIGKILL":
            job.kill()
        assert job.communicate("\n") == ("", "")
    if end == "background":
        assert json.loads((tmp_path / "r").read_text())["processes"][0]["label"] == "opf-mount"
    go.write_text("")
    eventually(lambda: not marked_processes(own_tmp))
    assert (list(folder.iterdir()), stored(tenant, tmp_path, "f")) == ([], "a\nb\n")


@pytest.mark.usefixtures("tenant")
def test_a_job_fails_if_its_mount_dies(home, folder, own_tmp):
    options = {"env": home.env | {"TMPDIR": own_tmp}, "cwd": folder, **PIPED}
    with start(*EXEC, "--at=out", "sh", "-c", "echo; read -r _; ls out; :", **options) as job:
        job.stdout.readline()
        os.kill(server_among(marked_processes(own_tmp)), signal.SIGKILL)
        assert "opf-mount died" in job.communicate("\n")[1]
    assert job.returncode == 1
    eventually(lambda: not list(folder.iterdir()))


@pytest.mark.usefixtures("tenant")
def test_an_ordinary_user(home, own_tmp):
    """With user namespaces, without them, and without FUSE."""
    server = home.serve()
    remote = {"NVMEOPF_SERVER": server.url, "NVMEOPF_TOKEN": server.token}
    shutil.chown(own_tmp, USER_ID)
    (scratch := own_tmp / "scratch").mkdir()

    def run(*words, setup=""):
        program = [*as_user(scratch, setup=setup), "env", f"--chdir={own_tmp}", *NVMEOPF]
        return nvmeopf(*words, program=program, env=remote)

    # ssh looks at who owns an included file.
    ssh = "mount -t tmpfs tmpfs /etc/ssh; cd /etc/ssh; echo Include a >ssh_config; echo Port 9 >a"
    script = "echo 1 >/opf/f; echo >here; stat -c %u /opf/f; ssh -TG localhost | grep ^port"
    assert run(*EXEC, "sh", "-ec", script, setup=ssh) == (f"{USER_ID}\nport 9\n", "")
    append = ["sh", "-ec", "echo 2 >>out/f; stat -fc %t out"]
    assert run(*EXEC, "--at=out", *append, setup=WITHOUT_USER_NAMESPACES) == ("65735546\n", "")
    printed, errors = run(*EXEC, "cat", "/opf/f", setup="chmod 600 /dev/fuse")
    assert (printed, errors.count("\n"), "cannot open /dev/fuse" in errors) == ("1\n2\n", 1, True)
    assert sorted(path.name for path in own_tmp.iterdir()) == ["here", "scratch"]

    (point := own_tmp / "point").mkdir()
    shutil.chown(point, USER_ID)
    session = '"$@" | { read -r _; cat "$0/f"; fusermount3 -u "$0"; }; ls -A "$0"'
    program = [*as_user(scratch), "bash", "-eo", "pipefail", "-c", session, point, *NVMEOPF]
    assert nvmeopf("mount", "--tenant=sim", point, program=program, env=remote) == ("1\n2\n", "")


@pytest.mark.slow
@pytest.mark.guard
@pytest.mark.usefixtures("local_mpi")
def test_ranks_on_other_nodes_get_a_mount(own_network, new_home, monkeypatch, capfd):
    network = own_network
    nodes = [network.add("a", deployed=False), network.add("b", user="guest", deployed=False)]
    here, subnet = {"here": {"address": network.address}}, f"{network.subnet}.0/24"
    tenant = new_home().up(nodes=here, t={"devices": {"d": file_device()}}).add(size="16MiB")
    across = {"oob_tcp_if_include": subnet, "btl_tcp_if_include": subnet, "btl": "self,vader,tcp"}
    across |= {"plm_rsh_agent": f"ssh -F {network.config}", "plm_rsh_no_tree_spawn": "1"}
    for name, value in across.items():
        monkeypatch.setenv(f"OMPI_MCA_{name}", value)
    for node in nodes:
        node.sh("mknod -m 666 /dev/fuse c 10 229")
        shutil.copy(RANKS, node.path("/opt"))

    def launch(*program, **options):
        command = mpirun(4, "--host", "a:2,b:2", "-wdir", "/", *program)
        return execute(tenant, command, **options)

    def output():
        printed, errors = capfd.readouterr()
        return printed, without_launcher_race(errors)

    result = launch(PYTHON, f"/opt/{RANKS.name}", hosts=["a", "b"])
    printed, errors = output()
    assert (result.status, errors) == (0, "")
    seen = json.loads(printed)
    assert [(each["lengths"], each["log"]) for each in seen] == [([1, 2, 3, 4], list("0123"))] * 4
    assert len({(each["host"], *each["namespaces"]) for each in seen}) == 2
    assert sorted((each.host, each.label) for each in result.processes) == [
        (name, "opf-mount") for name in "ab"
    ]

    # As if the nodes shared the build cache. No report comes back from them.
    for built in (mpi.library("mpirun.openmpi", None), mount_program()):
        for node in nodes:
            node.path(built.parent).mkdir(parents=True, exist_ok=True)
            shutil.copy(built, node.path(built))
    nodes[0].sh("rm /dev/fuse")
    assert launch("cat", "/opf/log").status == 0
    printed, errors = output()
    assert (sorted(printed.split()), errors.count("\n")) == (sorted("0123" * 4), 1)
    assert "no mount on a (cannot open /dev/fuse" in errors
    careless = '[ "$(hostname)" = a ] || head -c 20M /dev/zero >/opf/big 2>&-; exit 0'
    result = launch("bash", "-c", careless)
    assert (result.status, result.processes) == (1, [])
    assert "the volume is full" in result.problem
    for node in nodes:
        eventually(lambda node=node: "opf-mount" not in node.processes())
        node.sh("! ls -d /opf")
