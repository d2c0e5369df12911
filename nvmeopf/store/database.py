"""Opens the store, and brings its format up to date."""

import os
import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Executable,
    Select,
    create_engine,
    event,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, SQLAlchemyError
from sqlalchemy.orm import Session

from nvmeopf.errors import InputError, StoreError
from nvmeopf.store import faults
from nvmeopf.store.faults import home_error, make_room
from nvmeopf.store.tables import AuditRow, Row
from nvmeopf.system.locks import named_lock

# The newest migration. Alembic takes long to import, so it is asked only if the store differs.
REVISION = "0013"
MIGRATIONS = Path(__file__).with_name("migrations")

_Found = TypeVar("_Found")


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


def _migrate(connection: Connection, home: Path) -> None:
    from alembic import command
    from alembic.config import Config

    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # Python's driver would run each CREATE TABLE outside any transaction.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    # A migration that imports files may remove them only once their contents are committed.
    imported: list[Path] = []
    config = Config(attributes={"connection": connection, "home": home, "imported": imported})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, "head")
    connection.commit()
    for file in imported:
        file.unlink(missing_ok=True)


class Database:
    """A home's store, at `url`, at NVMEOPF_DATABASE_URL, or else in the home, which is made if new.

    If `lazy`, it is opened, or fails to open, only at its first use.
    """

    def __init__(self, home: Path, url: str | None = None, *, lazy: bool = False) -> None:
        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise home_error(home, error) from error
        url = url or os.environ.get("NVMEOPF_DATABASE_URL")
        self.url = _parse_url(url) if url else URL.create("sqlite", database=str(home / "state.db"))
        # For another process of this home. It may hold a password, so it is for no command line.
        self.environment = {"NVMEOPF_DATABASE_URL": self.url.render_as_string(False) if url else ""}
        is_file = self.url.get_backend_name() == "sqlite"
        self._home, self._file = home, Path(str(self.url.database)) if is_file else None
        public = self.url.set(drivername="postgresql", query={})._replace(password=None)
        self._place = str(self._file or public.render_as_string())
        self._name = self._place.removeprefix(f"{home}/")
        self._binding = home / "store-name"
        self.engine = _create_engine(self.url, sync=True)
        self._unsynced = _create_engine(self.url, sync=False) if is_file else self.engine
        for engine in {self.engine, self._unsynced}:
            event.listen(engine, "do_connect", lambda *_: make_room(home))
            event.listen(engine, "before_cursor_execute", self._before_statement)
        self._opening, self._is_open = threading.Lock(), False
        if not lazy:
            self._open()

    def _before_statement(self, _link: object, _cursor: object, statement: str, *_: object) -> None:
        if not statement.startswith("SELECT"):
            make_room(self._home)

    def _open(self) -> None:
        with self._opening, self._translated():
            if self._is_open:
                return
            try:
                self._check_binding()
                # It has the tenants' NQNs and keys, which are enough to reach their data.
                if self._file and not self._file.exists():
                    self._file.touch(0o600)
                with named_lock(self._home / "locks", "store"), self.engine.connect() as link:
                    self._bring_up_to_date(link)
            except OSError as error:
                raise faults.home_error(self._home, error) from error
            self._is_open = True

    def _bring_up_to_date(self, link: Connection) -> None:
        found = _revision(link)
        if found and not re.fullmatch("[0-9]{4}", found):
            raise faults.damaged(self._place, self._file, "its format has no number")
        if found and found > REVISION:
            raise faults.too_new(self._place, self._file, found)
        if found != REVISION:
            _migrate(link, self._home)

    def _check_binding(self) -> None:
        """Refuse a store that is not this home's, as when the URL is forgotten or mistyped."""
        bound = self._binding.read_text(errors="replace").strip() if self._binding.exists() else ""
        if bound not in ("", self._name):
            raise faults.StoreFaultError(
                f"this home's store is {bound}, not {self._name}",
                f"correct NVMEOPF_DATABASE_URL. If the store has moved, delete {self._binding}",
            )

    def bind_home(self) -> None:
        """From now on the home refuses any other store."""
        if not self._binding.exists():
            self._binding.write_text(f"{self._name}\n")

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except IntegrityError as error:
            raise StoreError(f"cannot use the store {self._place}: {error.orig}") from error
        except SQLAlchemyError as error:
            cause = str(error.orig if isinstance(error, DBAPIError) else error).strip()
            raise faults.explain(self._place, self._file, cause) from error

    @contextmanager
    def transaction(self, *, sync: bool = True) -> Iterator[Session]:
        """Commits when the block ends well. Its rows stay readable afterwards.

        Without `sync` the commit survives a crash of the process. It survives a power cut only
        once a later commit has synced.
        """
        self._open()
        engine = self.engine if sync else self._unsynced
        with self._translated(), Session(engine, expire_on_commit=False) as session:
            yield session
            session.commit()

    def read(self, query: Select[_Found]) -> list[_Found]:
        """What one query finds, in a transaction of its own."""
        with self.transaction() as session:
            return list(session.scalars(query))

    def write(self, statement: Executable, *, sync: bool = True) -> None:
        """Commit one statement."""
        with self.transaction(sync=sync) as session:
            session.execute(statement)

    def ping(self) -> None:
        with self.transaction() as session:
            session.execute(text("SELECT version_num FROM alembic_version"))

    def verify(self) -> None:
        """Raise StoreError unless all of it can be read and it takes writes. Nothing changes."""
        with self.transaction() as session:
            if self._file and (found := session.scalar(text("PRAGMA quick_check(1)"))) != "ok":
                raise faults.damaged(self._place, self._file, found.splitlines()[-1])
            for table in Row.metadata.sorted_tables:
                try:
                    if table is not AuditRow.__table__:
                        session.execute(select(table)).all()
                except (ValueError, TypeError) as error:
                    cause = f"a row of its {table.name} cannot be read"
                    raise faults.damaged(self._place, self._file, cause) from error
            session.execute(text("UPDATE alembic_version SET version_num = version_num"))
            session.rollback()

    def close(self) -> None:
        self.engine.dispose()
        self._unsynced.dispose()
