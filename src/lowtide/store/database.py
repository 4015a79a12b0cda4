"""Transactions on either database, with its errors turned into ours."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from sqlalchemy import Connection, Engine
from sqlalchemy.engine.interfaces import DBAPICursor
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from lowtide.errors import Conflict, StoreDown

BUSY_SECONDS = 2


def cause(error: Exception) -> str:
    """The driver's first line, which quotes neither a password nor a row."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


class _Queue:
    """SQLite has one writer, and makes the others sleep and retry. Queueing here is quicker."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        if not self._lock.acquire(timeout=BUSY_SECONDS):
            raise StoreDown("database is locked")

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class Database:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.turn_to_write: AbstractContextManager[None] = _Queue() if engine.name == "sqlite" else nullcontext()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except IntegrityError as error:
            raise Conflict from error
        except SQLAlchemyError as error:
            raise StoreDown(cause(error)) from error

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.turn_to_write, self.reading() as connection:
            yield connection
            connection.commit()

    @contextmanager
    def cursor(self) -> Iterator[DBAPICursor]:
        """One transaction on the driver's own cursor."""
        driver, connection = self.engine.dialect.loaded_dbapi, None
        try:
            connection = self.engine.raw_connection()
            yield connection.cursor()
            connection.commit()
        except driver.IntegrityError as error:
            raise Conflict from error
        except driver.Error as error:
            if connection and self.engine.dialect.is_disconnect(error, connection.dbapi_connection, None):
                connection.invalidate()
                self.engine.dispose()  # the server has gone, and the idle connections with it
            raise StoreDown(cause(error)) from error
        finally:
            if connection:
                connection.close()

    def checkpoint(self, mode: str = "PASSIVE") -> None:
        """Moves SQLite's log into its file: the bulk while others write, and then the rest, so that it starts anew."""
        if self.engine.name == "sqlite":
            with self.cursor() as cursor:
                cursor.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            with self.turn_to_write, self.cursor() as cursor:
                cursor.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()
