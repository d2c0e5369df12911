"""A real home, with shorthand for its cluster, its tenants and their hosts."""

import json
import os
import pty
import re
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress

import httpx
from click.testing import CliRunner

from nvmeopf import Client, NewTenant, NewToken, Service, TenantChange, Up, every
from nvmeopf.cli.main import cli
from nvmeopf.schema.fields import DISCOVERY_NQN
from nvmeopf.spdk.daemon import Daemon
from nvmeopf.spdk.live import observe
from nvmeopf.system.detached import Detached
from nvmeopf.system.machine import free_port
from tests.support.bench import eventually, start_load
from tests.support.command import NVMEOPF, nvmeopf
from tests.support.hosts.libopf import Host
from tests.support.hosts.rawhost import Controller


def file_device(size="64MiB", **more):
    return {"kind": "file", "size": size, **more}


def block_device(path, **more):
    return {"kind": "block", "path": str(path), **more}


def model_device(size="32MiB", **more):
    return {"kind": "model", "size": size, **more}


def target_spec(**devices):
    return {"port": free_port("127.0.0.1"), "devices": devices or {"d": file_device()}}


def address_of(tenant, host=0):
    where = tenant.connect.model_dump(include={"address", "port", "subnqn"})
    return {**where, **tenant.hosts[host].model_dump()}


def states(status):
    return {target.name: target.state for target in status.targets}


def run_sql(file, statement):
    """On an SQLite store, behind the service's back."""
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement).fetchall()


class Home:
    def __init__(self, path, cleanup, database_url=None):
        self.path, self.cleanup = path, cleanup
        self.env = {"NVMEOPF_HOME": str(path), "NVMEOPF_DATABASE_URL": database_url or ""}
        self.reopen()
        cleanup.callback(self._end_targets)
        cleanup.callback(self._end_runs)

    def reopen(self):
        self.service = Service(self.path, self.env["NVMEOPF_DATABASE_URL"])
        self.cleanup.callback(self.service.close)
        self.tenants, self.cluster = self.service.tenants, self.service.cluster

    def _end_runs(self):
        """A worker may start the next one as it ends."""
        while workers := self._workers():
            assert all(worker.end() for worker in workers)

    def _workers(self):
        if not (self.path / "runs").exists():
            return []
        with self.lock_queue():
            return [each for each in map(Detached, self.path.glob("runs/*-*")) if each.pid]

    def lock_queue(self):
        return self.service._context.lock_queue()

    def worker(self, run_id):
        return Detached(self.path / "runs" / run_id)

    def _end_targets(self):
        """Whatever a test did to them, they stop when asked."""
        for daemon in map(Daemon, self.path.glob("targets/*")):
            if pid := daemon.pid:
                try:
                    os.kill(pid, signal.SIGCONT)
                    os.kill(pid, signal.SIGTERM)
                    eventually(lambda daemon=daemon: not daemon.pid)
                finally:
                    daemon.stop()

    def up(self, adopt=False, erase=(), nodes=None, **targets):
        """With no targets: the stored ones, or else "t"."""
        if not targets and not self.cluster.spec().targets:
            targets = {"t": target_spec()}
        cluster = {"targets": targets} if targets else None
        if nodes:
            cluster["nodes"] = nodes
        assert self.cluster.up(Up(cluster=cluster, adopt=adopt, erase=list(erase))).problems == []
        return self

    def lose_store(self):
        self.service.close()
        for file in self.path.glob("state.db*"):
            file.unlink()
        self.reopen()

    def back_up_store(self):
        self.service.close()
        shutil.copy(self.path / "state.db", self.path / "backup")

    def restore_store(self):
        self.service.close()
        (self.path / "backup").replace(self.path / "state.db")

    def daemon(self, target="t"):
        return Daemon(self.path / "targets" / target)

    def call(self, method, **params):
        return self.daemon().call(method, **params)

    def live(self, target="t"):
        return observe(self.daemon(target).endpoint)

    def scheduler(self, device="d"):
        """Its settings, as the target has them."""
        keys = ("min_latency_us", "max_latency_us", "command_cost", "worst_write_cost_percent")
        found = self.live().schedulers[device]
        return found["scheduler"], *(found[key] for key in keys), found["capacity_bytes_per_s"]

    def kill_target(self, target="t"):
        pid = self.daemon(target).pid
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: self.daemon(target).pid != pid)

    def add(self, name="a", tenant_class="throughput", size="4MiB", **more):
        return self.tenants.create(
            NewTenant(name=name, tenant_class=tenant_class, size=size, **more)
        )

    def set(self, name, **change):
        return self.tenants.update(name, TenantChange(**change))

    def all(self):
        return list(every(self.tenants.page))

    def snapshot(self):
        """All that a refused request must leave as it was."""
        status = self.cluster.status()
        live = [self.live(target.name) for target in status.targets if target.pid]
        held = [(each.devices, each.subsystems, list(each.policies)) for each in live]
        # What a scheduler sees, and who is connected, change by themselves.
        for target in status.targets:
            target.channels.clear()
            target.devices[:] = [d.model_copy(update={"sharing": None}) for d in target.devices]
        return status, self.all(), held, sorted(self.path.glob("devices/**/*.img"))

    def assert_consistent(self):
        """The targets have exactly what the store says, and no space has leaked."""
        tenants, status = self.all(), self.cluster.status()
        assert {tenant.state for tenant in tenants} <= {"active"}
        assert status.problems == []
        snapshots = [it for each in tenants for it in self.service.snapshots.page(each.name).items]
        for target in status.targets:
            live, own = self.live(target.name), [t for t in tenants if t.target == target.name]
            nqns = {tenant.connect.subnqn for tenant in own}
            assert set(live.subsystems) - {DISCOVERY_NQN} == nqns == set(live.policies)
            volumes = sorted((volume["uuid"], volume["size"]) for volume in live.volumes.values())
            stored = own + [each for each in snapshots if each.target == target.name]
            assert volumes == sorted((str(each.uuid), each.size_bytes) for each in stored)
            for device in target.devices:
                assert device.free_bytes == live.devices[device.name]["free"]

    def host(self, tenant, host=0, **options):
        return self.cleanup.enter_context(closing(Host(**address_of(tenant, host), **options)))

    def controller(self, tenant, subnqn=None):
        where = tenant.connect.address, tenant.connect.port
        controller = Controller(where, subnqn or tenant.connect.subnqn, tenant.hosts[0])
        return self.cleanup.enter_context(closing(controller))

    def start_load(self, shared, tenant, options="", host=0):
        return start_load(self.cleanup, shared, [(tenant.name, address_of(tenant, host), options)])

    def command(self, *arguments, env=None, **options):
        return nvmeopf(*arguments, env={**self.env, **(env or {})}, **options)

    def invoke(self, *arguments, env=None):
        """The command in this process, which saves a second a call."""
        environment = {**self.env, **(env or {})}
        words = list(map(str, arguments))
        return CliRunner().invoke(cli, words, env=environment, catch_exceptions=False)

    def at_terminal(self, *arguments, answer, env=None):
        """Its exit status, and all that it showed to someone who types `answer`."""
        ours, theirs = pty.openpty()
        os.write(ours, f"{answer}\n".encode())
        terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        environment = {**os.environ, **self.env, **(env or {})}
        done = subprocess.run([*NVMEOPF, *arguments], env=environment, **terminal)
        os.close(theirs)
        screen = b""
        with os.fdopen(ours, "rb", 0) as output, suppress(OSError):
            while chunk := output.read(65536):
                screen += chunk
        return done.returncode, screen.decode()

    def json(self, *arguments, **options):
        return json.loads(self.command(*arguments, "--json", **options)[0])

    def token(self, name, role="admin"):
        return self.service.tokens.create(NewToken(name=name, role=role)).token

    def serve(self, *arguments, port=0, **options):
        return Server(self, [*map(str, arguments), "--port", str(port)], **options)


class Server:
    """`nvmeopf serve`, with `http` as an admin."""

    def __init__(self, home, arguments, **options):
        self._cleanup = home.cleanup
        number = len(list(home.path.glob("serve-*.log")))
        self.log, self.token = home.path / f"serve-{number}.log", home.token(f"admin{number}")
        with self.log.open("w") as log:
            command, env = [*NVMEOPF, "serve", *arguments], {**os.environ, **home.env}
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log, **options)
        self._cleanup.callback(self._stop)
        self.url = eventually(self._announced)[1]
        self.http = self.http_as(self.token)

    def _announced(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"Serving on (\S+)\n", self.log.read_text())

    def _stop(self):
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(30)
        self.process.kill()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()[-4000:]

    def http_as(self, token, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        http = httpx.Client(
            base_url=self.url, headers=headers, timeout=60, trust_env=False, **options
        )
        self._cleanup.callback(http.close)
        return http

    def client(self, token=None, **options):
        return self._cleanup.enter_context(Client(self.url, token or self.token, **options))
