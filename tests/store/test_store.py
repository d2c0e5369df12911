"""The store's format, on SQLite and on a real PostgreSQL."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from uuid import uuid4

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from nvmeopf import ConflictError, NewRun, NewTenant, Service, StoreError
from nvmeopf.store.database import MIGRATIONS, REVISION, Database
from nvmeopf.store.tables import Row, text_digest
from tests.support.bench import eventually
from tests.support.home import run_sql, target_spec
from tests.support.hosts.churn import churn
from tests.support.hosts.verifier import store, undisturbed
from tests.support.postgres import postgres


@pytest.fixture(scope="module")
def server_url():
    with postgres() as url:
        yield url


@pytest.fixture
def postgres_url(server_url):
    name = f"db{uuid4().hex}"
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else None


def test_the_migrations_make_the_tables_even_when_many_start_at_once(tmp_path, url):
    with ThreadPoolExecutor(4) as pool:
        databases = list(pool.map(Database, [tmp_path] * 4, [url] * 4))
    with databases[0].engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []
    for database in databases:
        database.close()
    assert ScriptDirectory(MIGRATIONS).get_current_head() == REVISION


def test_a_later_or_damaged_store_is_refused_and_left_alone(tmp_path):
    Service(tmp_path).close()
    file = tmp_path / "state.db"
    run_sql(file, "UPDATE alembic_version SET version_num = '9999'")
    for contents, message in (
        (file.read_bytes(), "later nvmeopf"),
        (b"junk" * 999, "not a database"),
    ):
        file.write_bytes(contents)
        with pytest.raises(StoreError, match=message):
            Service(tmp_path)
        assert file.read_bytes() == contents


def test_an_unreachable_database_is_named_without_its_password(tmp_path, server_url):
    url = f"{server_url}/missing".replace("opf@", "opf:hunter2@")
    with pytest.raises(StoreError, match=r"missing.* does not exist") as caught:
        Service(tmp_path, url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.guard
def test_several_workers_share_postgresql(new_home, postgres_url):
    home = new_home(database_url=postgres_url).up()
    server = home.serve("--workers", 3)

    def post(name):
        new = {"name": name, "class": "latency", "size": "10MiB"}
        return server.http_as(server.token).post("/v1/tenants", json=new).status_code

    with undisturbed(home.host(home.add("busy"))), ThreadPoolExecutor(12) as pool:
        churn([server.client() for _ in range(8)], 3)
        assert sorted(pool.map(post, ["same"] * 12)) == [201] + [409] * 11
        # There is room for four more.
        assert sorted(pool.map(post, map(str, range(12)))) == [201] * 4 + [409] * 8
    tenants = home.all()
    data = store(home.host(tenants[0]))
    with psycopg.connect(postgres_url) as connection:
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        connection.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
    home.kill_target()
    eventually(lambda: home.all() == tenants)
    assert home.host(tenants[0]).read(0, len(data)) == data
    home.assert_consistent()
    assert server.http.delete("/v1/tenants/%00").status_code == 404
    same_host = home.add("same-host", size="4KiB", hosts=[{"hostnqn": tenants[0].connect.hostnqn}])
    assert same_host.hosts == tenants[0].hosts
    with pytest.raises(StoreError, match="this home's store is postgresql://"):
        Service(home.path)
    assert not (home.path / "state.db").exists()


ADDED_COLUMNS = {
    "0002": {"tenants": ["pattern", "io_size", "depth", "auto_window"]},
    "0003": {
        "nodes": ["ssh", "initiator", "api"],
        "targets": ["restored_instance"],
        "devices": ["pci", "core", "scratch", "pending"],
    },
    "0004": {
        "devices": ["profile", "slowdown", "scheduler", "calibration", "calibrated"],
        "tenants": ["p99_target"],
    },
    "0005": {"tenants": ["channel"]},
    "0006": {"nodes": ["spdk_prefix"], "tenants": ["auth", "key_ids", "keys"]},
    "0007": {"targets": ["stopped_by_name"]},
    "0008": {"tenants": ["block_size"], "devices": ["write_zeroes", "timeout_seconds"]},
    "0009": {"tenants": ["request"]},
    "0010": {"targets": ["marks"]},
    "0011": {
        "tenants": ["tls", "tls_key_ids"],
        "tokens": ["sees_keys", "expires", "last_used"],
        "audit": ["source"],
    },
    "0012": {
        "tenants": ["first_name", "labels", "max_snapshots", "filling", "filled_from", "shut_out"],
        "devices": ["draining"],
    },
    "0013": {"tenants": ["ivshmem"]},
}


def migrate_from(home, revision):
    """Give the store an earlier format, and open it again, which migrates it."""
    with home.service._context.database.engine.begin() as connection:
        execute = connection.exec_driver_sql
        execute("DROP TABLE runs")
        execute("DROP TABLE copies")
        execute("DROP INDEX ix_audit_time")
        execute("ALTER TABLE tenants ADD COLUMN request_digest TEXT")
        execute("UPDATE tenants SET request_digest = 'a hash'")
        for later in (each for each in ADDED_COLUMNS if each > revision):
            for table, columns in ADDED_COLUMNS[later].items():
                for column in columns:
                    execute(f"ALTER TABLE {table} DROP COLUMN {column}")
        execute(f"UPDATE alembic_version SET version_num = '{revision}'")
    home.service.close()
    home.reopen()


@pytest.mark.parametrize("revision", ["0002", "0003", "0006"])
def test_an_older_store_opens_whole_under_a_running_target(home, revision):
    tenant = home.add("a", window=8)
    data, spec = store(home.host(tenant)), home.cluster.spec()
    pid = home.cluster.status().targets[0].pid
    migrate_from(home, revision)
    assert home.up().all() == [tenant]
    assert (home.cluster.spec(), home.cluster.status().targets[0].pid) == (spec, pid)
    assert home.host(tenant).read(0, len(data)) == data


def test_a_stop_by_name_in_a_store_of_format_0006_still_lasts(new_home):
    home = new_home().up(t=target_spec(), u=target_spec(), v=target_spec())
    home.cluster.stop_target("t")
    home.cluster.stop_target("u")
    home.cluster.start_target("u")
    home.cluster.down()
    migrate_from(home, "0006")
    assert [each.state for each in home.cluster.up().targets] == ["stopped", "running", "running"]


def test_a_store_of_format_0001_opens_whole(home):
    new = NewTenant(name="a", tenant_class="throughput", size="4MiB")
    tenants = [home.tenants.create(new, "key"), home.add("b", "latency", window=8)]
    data = store(home.host(tenants[0]))
    home.cluster.down()
    migrate_from(home, "0001")
    assert home.up().all() == tenants
    assert home.tenants.create(new, "key") == tenants[0]
    assert home.host(tenants[0]).read(0, len(data)) == data


def test_a_retried_creation_gives_the_same_tenant_after_an_upgrade(new_home, url):
    home = new_home(database_url=url).up()
    terms = {"p99_target": "50ms", "allow": ["::1"], "hosts": ["new"], "io_size": "8KiB"}
    new = NewTenant(name="a", tenant_class="latency", size="4MiB", device="t/d", **terms)
    other = NewTenant(name="a", tenant_class="latency", size="8MiB")
    home.tenants.create(other, "key")
    home.tenants.delete("a")
    uuid = home.tenants.create(new, "key").uuid
    home.set("a", weight=5)
    for _ in ("before", "after"):
        for request, key in ((other, "key"), (new, "another key")):
            with pytest.raises(ConflictError, match="already exists"):
                home.tenants.create(request, key)
        assert home.tenants.create(new, "key").uuid == uuid
        migrate_from(home, "0008")


@pytest.mark.slow
@pytest.mark.guard
def test_a_worker_goes_on_through_an_upgrade_and_the_queue_waits_for_it(new_home, url):
    """Only the Service is told the store's URL, and no variable."""
    home = new_home(database_url=url)
    setup = {"tenants": {"a": {"class": "latency"}}, "prepare": "none", "warmup": 0, "repeats": 1}
    requests = [NewRun(experiment={**setup, "seconds": each}) for each in (3600, 0.05)]
    first, second = (home.service.runs.submit(new, f"key {new}").id for new in requests)
    eventually(lambda: home.service.runs.get(first).state == "running", 60)
    before, pid = home.service.runs.page().items, home.worker(first).pid
    assert not url or url.partition("@")[2] not in Path(f"/proc/{pid}/cmdline").read_text()
    # While it measures, it does not even have the store open.
    files = Path(f"/proc/{pid}/fd")
    eventually(lambda: not any("state.db" in os.path.realpath(each) for each in files.iterdir()))

    # The files that release 0.1.0 would have written.
    for run, new in zip(before, requests, strict=True):
        job = run.model_dump(mode="json") | run.progress.model_dump()
        job |= {"version": 1, "request_key": text_digest(f"key {new}")}
        (home.path / "runs" / run.id / "job.json").write_text(json.dumps(job))
    (home.path / "runs/queue.json").write_text(json.dumps({"version": 1, "ids": [first, second]}))
    migrate_from(home, "0008")
    runs = home.service.runs
    assert [runs.submit(new, f"key {new}") for new in requests] == before
    with pytest.raises(ConflictError, match="Idempotency-Key"):
        runs.submit(requests[0], f"key {requests[1]}")
    assert (home.worker(first).pid, home.worker(second).pid) == (pid, None)
    assert runs.cancel(first).state == "cancelled"
    eventually(lambda: runs.get(second).has_ended, 60)
    assert runs.get(second).state == "done"
    assert (home.path / "state.db").exists() == (not url)
