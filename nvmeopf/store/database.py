"""Opens the store, and brings its format up to date."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError
from sqlalchemy.orm import Session

from nvmeopf.errors import InputError, StoreError
from nvmeopf.node.locks import named_lock

# The newest migration. Alembic takes long to import, so it is asked only if the store differs.
REVISION = "0006"
MIGRATIONS = Path(__file__).with_name("migrations")


def _parse_url(given: str) -> URL:
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        # Without the text, which may hold a password.
        raise InputError("is not a URL", "NVMEOPF_DATABASE_URL") from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if (
        url.drivername != "sqlite"
        or url.host
        or url.query
        or url.database in (None, "", ":memory:")
    ):
        raise InputError("must be postgresql://... or sqlite:///FILE", "NVMEOPF_DATABASE_URL")
    return url.set(database=str(Path(str(url.database)).absolute()))


def _set_up_sqlite(connection: sqlite3.Connection, _record: object, *, sync: bool) -> None:
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")


def _create_engine(url: URL, *, sync: bool) -> Engine:
    if url.get_backend_name() == "sqlite":
        # It has the tenants' NQNs and keys, which are all that it takes to reach their data.
        if not (file := Path(str(url.database))).exists():
            file.touch(0o600)
        engine = create_engine(
            url, connect_args={"timeout": 60}, max_overflow=-1, hide_parameters=True
        )
        event.listen(engine, "connect", partial(_set_up_sqlite, sync=sync))
        return engine
    try:
        return create_engine(
            url, pool_pre_ping=True, connect_args={"connect_timeout": 10}, hide_parameters=True
        )
    except (ImportError, ArgumentError) as error:
        raise StoreError(f"{error}; for PostgreSQL, pip install 'nvmeopf[postgres]'") from error


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()


def _migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # Python's driver would run each CREATE TABLE outside any transaction.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")


class Database:
    def __init__(self, home: Path, url: str | None = None) -> None:
        self.url = _parse_url(url) if url else URL.create("sqlite", database=str(home / "state.db"))
        is_file = self.url.get_backend_name() == "sqlite"
        public = self.url.set(drivername="postgresql", query={})._replace(password=None)
        self._place = str(self.url.database) if is_file else public.render_as_string()
        self._name = self._place.removeprefix(f"{home}/")
        self._binding = home / "store-name"
        self._check_binding()
        self.engine = _create_engine(self.url, sync=True)
        self._unsynced = _create_engine(self.url, sync=False) if is_file else self.engine
        with self._translated(), named_lock(home / "locks", "store"), self.engine.begin() as link:
            found = _revision(link)
            if found and found > REVISION:
                raise StoreError(f"the store has format {found}: it needs a later nvmeopf")
            if found != REVISION:
                _migrate(link)

    def _check_binding(self) -> None:
        """With a forgotten or mistyped URL, a second store would take the tenants for strangers."""
        bound = self._binding.read_text().strip() if self._binding.exists() else ""
        if bound not in ("", self._name):
            raise StoreError(
                f"this home's store is {bound}, not {self._name}: see NVMEOPF_DATABASE_URL. "
                f"If the store has moved, delete {self._binding}"
            )

    def bind_home(self) -> None:
        """From now on the home refuses any other store."""
        if not self._binding.exists():
            self._binding.write_text(f"{self._name}\n")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            cause = str(error.orig if isinstance(error, DBAPIError) else error).strip()
            raise StoreError(f"cannot use the store {self._place}: {cause}") from error

    @contextmanager
    def transaction(self, *, sync: bool = True) -> Iterator[Session]:
        """Commits when the block ends well. Its rows stay readable afterwards.

        Without `sync` the commit survives a crash, and a power cut once a later one has synced.
        """
        engine = self.engine if sync else self._unsynced
        with self._translated(), Session(engine, expire_on_commit=False) as session:
            yield session
            session.commit()

    def ping(self) -> None:
        with self.transaction() as session:
            session.execute(text("SELECT version_num FROM alembic_version"))

    def close(self) -> None:
        self.engine.dispose()
        self._unsynced.dispose()
