"""Opens the database, and brings its schema up to date."""

import os
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DBAPIError

from lowtide.errors import UserError
from lowtide.store.schema import REVISION

BUSY_SECONDS = 2
MIGRATION_SECONDS = 60


def open_sqlite(file: Path) -> Engine:
    """Only its owner can read the file, and SQLite gives the log beside it the same mode."""
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():  # closing a second descriptor would drop this process's locks on a live database
            os.close(os.open(file, os.O_CREAT | os.O_RDWR, 0o600))
        engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": BUSY_SECONDS},
            hide_parameters=True,
            max_overflow=-1,
        )
        event.listen(engine, "connect", _tune)
        with engine.connect() as connection:
            if _revision(connection) != REVISION:
                from filelock import FileLock

                with FileLock(file.with_suffix(".lock"), timeout=MIGRATION_SECONDS, mode=0o600):
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                    _migrate(connection)
    except (OSError, DBAPIError) as error:
        raise UserError(f"cannot open the store {file}: {getattr(error, 'orig', error)}") from None
    return engine


def _tune(connection: Any, _: object) -> None:
    connection.execute("PRAGMA synchronous = NORMAL")  # with a write-ahead log, a commit survives any process's death
    connection.execute("PRAGMA secure_delete = ON")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if revision and revision > REVISION:
        raise UserError(f"the store has format {revision}, from a newer lowtide; this one reads up to {REVISION}")
    return revision


def _migrate(connection: Connection) -> None:
    from alembic import command  # slow to import, and seldom needed
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "lowtide.store:migrations")
    command.upgrade(config, "head")
    connection.commit()
