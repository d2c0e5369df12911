"""The store's format, on SQLite and on a real PostgreSQL."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from uuid import uuid4

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from nvmeopf import NewTenant, Service, StoreError
from nvmeopf.store.database import MIGRATIONS, REVISION, Database
from nvmeopf.store.tables import Row
from tests.support.bench import eventually
from tests.support.home import target_spec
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


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_the_migrations_make_the_tables_even_when_many_start_at_once(tmp_path, request, kind):
    url = request.getfixturevalue("postgres_url") if kind == "postgres" else None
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
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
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
    assert (
        home.add("same-host", size="4KiB", hosts=[{"hostnqn": tenants[0].connect.hostnqn}]).hosts
        == tenants[0].hosts
    )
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
}


def go_back(connection, revision):
    for later in (each for each in ADDED_COLUMNS if each > revision):
        for table, columns in ADDED_COLUMNS[later].items():
            for column in columns:
                connection.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
    connection.execute("UPDATE alembic_version SET version_num = ?", [revision])


@pytest.mark.parametrize("revision", ["0002", "0003", "0006"])
def test_an_older_store_opens_whole_under_a_running_target(home, revision):
    tenant = home.add("a", window=8)
    data, spec = store(home.host(tenant)), home.cluster.spec()
    pid = home.cluster.status().targets[0].pid
    home.service.close()
    with closing(sqlite3.connect(home.path / "state.db")) as connection, connection:
        go_back(connection, revision)
    home.reopen()
    assert home.up().all() == [tenant]
    assert (home.cluster.spec(), home.cluster.status().targets[0].pid) == (spec, pid)
    assert home.host(tenant).read(0, len(data)) == data


def test_a_stop_by_name_in_a_store_of_format_0006_still_lasts(new_home):
    home = new_home().up(t=target_spec(), u=target_spec(), v=target_spec())
    home.cluster.stop_target("t")
    home.cluster.stop_target("u")
    home.cluster.start_target("u")
    home.cluster.down()
    home.service.close()
    with closing(sqlite3.connect(home.path / "state.db")) as connection, connection:
        go_back(connection, "0006")
    home.reopen()
    assert [each.state for each in home.cluster.up().targets] == ["stopped", "running", "running"]


def test_a_store_of_format_0001_opens_whole(home):
    new = NewTenant(name="a", tenant_class="throughput", size="4MiB")
    tenants = [home.tenants.create(new, "key"), home.add("b", "latency", window=8)]
    data = store(home.host(tenants[0]))
    home.cluster.down()
    home.service.close()
    with closing(sqlite3.connect(home.path / "state.db")) as connection, connection:
        go_back(connection, "0001")
        # As that format's release made it.
        digest = "045038fe31afe16610eef033a94db5908f61cc19ba23e61e570ea3c51517e0c9"
        connection.execute("UPDATE tenants SET request_digest = ? WHERE name = 'a'", [digest])
    home.reopen()
    assert home.up().all() == tenants
    assert home.tenants.create(new, "key") == tenants[0]
    assert home.host(tenants[0]).read(0, len(data)) == data
