"""One connection: its statements, its transactions, and the server's errors as the package's own.

No setting or lock is left on the server between transactions, since behind PgBouncer the next may be another client's.
A statement is prepared only where there is no such pooler in between.
"""

import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors, generators
from psycopg.pq import ExecStatus, Format, TransactionStatus

from ...errors import DamagedError, InvalidInputError, PondError, UnavailableError
from .address import Address

Row = tuple[Any, ...]

# Every statement has an index to go by. Statistics that lag a young table would have the server scan it instead.
_BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off"
READING = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_BY_INDEX}"
WRITING = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_BY_INDEX}; SET LOCAL idle_in_transaction_session_timeout = '45s'"
"""A host that freezes loses its locks before those who wait for them give up."""


_MISSING = (errors.UndefinedTable, errors.UndefinedColumn, errors.UndefinedFunction, errors.InvalidSchemaName)


class RacedError(UnavailableError):
    """The server undid a transaction in favour of another."""


class Connection(psycopg.Connection[Row]):
    """In a statement, `pond.` stands for the pond's schema."""

    address: Address
    patience: float
    """For how many seconds the server may be silent."""
    has_missed_tables = False
    has_prepared = False

    def call(
        self,
        statement: str | bytes,
        params: list[bytes | None],
        formats: list[Format],
        meanwhile: Callable[[], object] | None = None,
    ) -> int | None:
        """The number that a statement gives, if any. Every append comes here, so this goes straight to libpq.

        Bytes are the name of a prepared statement. `meanwhile` is called while the server is at work.
        """
        try:
            if isinstance(statement, bytes):
                self.pgconn.send_query_prepared(statement, params, formats)
            else:
                self.pgconn.send_query_params(self.placed(statement), params, None, formats)
            if meanwhile:
                meanwhile()
            # The statement's own result may be followed by the failure of its commit.
            for result in self.wait(generators.execute(self.pgconn)):
                if result.status == ExecStatus.FATAL_ERROR:
                    raise errors.error_from_result(result)
        except psycopg.Error as error:
            raise self.explain(error) from None
        number = result.get_value(0, 0) if result.ntuples else None
        return None if number is None else int(number)

    def ask(self, statement: str, *params: Any) -> list[Row]:
        """One statement, whose parameters are `$1`, `$2` and so on."""
        try:
            cursor = self.execute(self.placed(statement), params, binary=True)
            return cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.Error as error:
            raise self.explain(error) from None

    def script(self, *statements: str) -> list[list[Row]]:
        """Statements without parameters, in one round trip. It returns the rows of those that give any."""
        try:
            cursor, results = self.execute(self.placed("; ".join(statements))), []
            while True:
                if cursor.rownumber is not None:
                    results.append(cursor.fetchall())
                if not cursor.nextset():
                    return results
        except psycopg.Error as error:
            raise self.explain(error) from None

    def stream(self, statement: str, *params: Any) -> Iterator[Row]:
        """`ask`, a row at a time. The connection can do nothing else meanwhile."""
        try:
            yield from self.cursor().stream(self.placed(statement), params, binary=True)
        except psycopg.Error as error:
            raise self.explain(error) from None

    def copy(self, table: str, types: list[str], rows: Iterable[Row]) -> None:
        try:
            with self.cursor().copy(self.placed(f"COPY {table} FROM STDIN (FORMAT binary)")) as copy:
                copy.set_types(types)
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            raise self.explain(error) from None

    @contextmanager
    def writing(self, *statements: str) -> Iterator[list[list[Row]]]:
        """A transaction that begins with these statements. After an error, it is undone by `settle`."""
        yield self.script(WRITING, *statements)
        self.script("COMMIT")

    @contextmanager
    def waiting(self, seconds: float) -> Iterator[None]:
        """For statements that may take so much longer than others."""
        usual, self.patience = self.patience, self.patience + seconds
        try:
            yield
        finally:
            self.patience = usual

    def settle(self) -> bool:
        """Undo whatever is open, or else close. Whether the connection can be used again."""
        if (status := self.pgconn.transaction_status) == TransactionStatus.IDLE:
            return True
        if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            with suppress(PondError):
                self.script("ROLLBACK")
                return True
        self.pgconn.finish()
        return False

    def is_alive(self) -> bool:
        """Whether the server has not hung up, which takes no round trip to tell."""
        try:
            # The first read may get only the server's last words.
            self.pgconn.consume_input()
            self.pgconn.consume_input()
        except psycopg.Error:
            self.pgconn.finish()
            return False
        return True

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().wait(_impatient(gen, self.patience), *args, **kwargs)
        except ValueError:
            # psycopg may expect one result, and get two errors: a dying server's, and then its pooler's.
            if not self.broken:
                raise
            raise psycopg.OperationalError("the connection was lost") from None

    def explain(self, error: psycopg.Error) -> PondError:
        if isinstance(error, _MISSING):
            self.has_missed_tables = True
            return UnavailableError(f"The pond at {self.address.url} was dropped or changed. Open it again.")
        return explain(error, self.address)

    def placed(self, statement: str) -> bytes:
        return statement.replace("pond.", f'"{self.address.schema}".').encode()


def explain(error: psycopg.Error, address: Address) -> PondError:
    # The server's details are left out, since they may quote a row.
    cause = " ".join((error.diag.message_primary or str(error).partition("\n")[0]).split()).rstrip(".")
    match error:
        case errors.SerializationFailure() | errors.DeadlockDetected():
            return RacedError(f"Another transaction came first at {address.url}. Try again.")
        case errors.DataCorrupted() | errors.IndexCorrupted():
            return DamagedError(f"The database at {address.url} is damaged: {cause}. Restore it from a copy.")
        case errors.ProgramLimitExceeded():
            return InvalidInputError(f"PostgreSQL cannot hold this: {cause}.")
        case errors.InsufficientPrivilege():
            return UnavailableError(
                f"PostgreSQL refused at {address.url}: {cause}. The role needs to own the schema {address.schema}, "
                "or to have CREATE on the database."
            )
    return UnavailableError(f"PostgreSQL failed at {address.url}: {cause}.")


def as_array(items: Iterable[int | str]) -> str:
    """Numbers or digests as an array's literal, which is far quicker to send than a list."""
    return f"{{{','.join(map(str, items))}}}"


def _impatient(steps: Generator[Any, Any, Any], patience: float) -> Generator[Any, Any, Any]:
    """psycopg would wait for ever on a server that has stalled. It wakes these steps ten times a second."""
    heard_at = time.monotonic()
    try:
        wanted = next(steps)
        while True:
            if ready := (yield wanted):
                heard_at = time.monotonic()
            elif time.monotonic() > heard_at + patience:
                raise psycopg.OperationalError(f"no answer came in {patience:g} seconds")
            wanted = steps.send(ready)
    except StopIteration as stop:
        return stop.value
