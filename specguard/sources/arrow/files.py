"""A Parquet or Arrow file, read in batches."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Protocol

from specguard.report.text import escape, quote
from specguard.sources.base import SourceError, require
from specguard.spec.field import MAX_FIELDS, MAX_LEVELS, TOO_DEEP

_PARQUET, _IPC_FILE, _IPC_STREAM = b"PAR1", b"ARROW1\0\0", b"\xff\xff\xff\xff"
#: An episode that lies in two batches has both copied. Pictures are read a column at a time, several side by side.
_BATCH_BYTES, _COLUMN_BYTES = 64 << 20, 8 << 20
#: A file up to this size is fetched with one read.
_SMALL_FILE = 1 << 20
_BATCH_ROWS = 1 << 18
MOST_VALUES_IN_A_ROW = 1 << 26
#: No real data shrinks more than this. A few bytes of Parquet can stand for any number of equal rows.
_MOST_ROWS_TO_A_BYTE = 5000
_ALWAYS_PLAUSIBLE_ROWS = 1 << 24
#: How many row groups are looked at to estimate the size of a row.
_SAMPLED_GROUPS = 8


class Damaged(SourceError):
    """The file is at fault, and not the machine or a limit of the reader."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"it is damaged or cut short ({cause})")
        self.cause = cause


def matches(head: bytes) -> bool:
    # A stream begins with the length of its schema, which is a multiple of 8.
    is_stream = head.startswith(_IPC_STREAM) and len(head) > 8 and not head[4] % 8 and not head[7]
    return is_stream or head.startswith((_PARQUET, _IPC_FILE))


@contextlib.contextmanager
def opened(path: str | os.PathLike[str], extra: str) -> Iterator[ArrowFile]:
    """`extra` is the one to name if pyarrow is missing."""
    pa = sys.modules.get("pyarrow") or require("pyarrow", extra, "Parquet and Arrow")
    if int(pa.__version__.partition(".")[0]) < 15:  # up to 14.0.0, a file could run code
        raise SourceError("reading Parquet and Arrow needs pyarrow 15 or later; upgrade it")
    # Not mapped, so that a file that is rewritten meanwhile gives an error and no crash.
    with pa.OSFile(os.fspath(path)) as file:
        with _blaming_the_file():
            table = ArrowFile(pa.BufferReader(file.read_buffer()) if file.size() <= _SMALL_FILE else file)
        yield table


@contextlib.contextmanager
def _blaming_the_file() -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except MemoryError:
        raise
    except pa.ArrowNotImplementedError as error:
        raise SourceError(f"this pyarrow cannot read it ({escape(str(error)[:200])})") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):
            raise
        raise Damaged(escape(str(error).strip()[:200])) from None


class Rows(Protocol):
    """One file, or several whose rows follow on."""

    kind: str
    schema: Any
    names: list[str]

    def count_rows(self) -> int: ...

    def batches(self, names: Sequence[str]) -> Iterator[Any]: ...


class ArrowFile:
    #: The latest schema, and what `_columns_in` says of it. The files of a dataset mostly share one.
    _latest: ClassVar[tuple[Any, list[str], int] | None] = None

    def __init__(self, file: Any) -> None:
        import pyarrow.parquet as pq

        self._file, self._head, size = file, file.read(8), file.size()
        self._parquet = None
        if self._head.startswith(_PARQUET):
            if size < 12 or file.read_at(4, size - 4) != _PARQUET:
                raise Damaged("the Parquet file has no footer, as when its writer was not closed")
            self._parquet = pq.ParquetFile(
                file, buffer_size=_SMALL_FILE * (size > _SMALL_FILE), pre_buffer=False
            )
        elif not self._head.startswith((_IPC_FILE, _IPC_STREAM)):
            raise Damaged(
                "it does not begin as a Parquet or Arrow file does" if size else "the file is empty"
            )
        self.kind = "Arrow" if self._parquet is None else "Parquet"
        self.schema = self._ipc_reader().schema if self._parquet is None else self._parquet.schema_arrow
        latest = ArrowFile._latest
        if latest is None or not self.schema.equals(latest[0]):
            latest = ArrowFile._latest = self.schema, *_columns_in(self.schema)
        _, self.names, self._row_values = latest
        self._most_rows = max(_ALWAYS_PLAUSIBLE_ROWS, size * _MOST_ROWS_TO_A_BYTE)
        if self._parquet is not None:
            self._check_rows(self._parquet.metadata.num_rows)

    def count_rows(self) -> int:
        """An Arrow file has to be read for this."""
        if self._parquet is not None:
            return self._parquet.metadata.num_rows
        return sum(batch.num_rows for batch in self.batches([]))

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        """The columns `names`, as tables that are not empty. Several readings may go on side by side."""
        rows = 0
        with _blaming_the_file():
            for batch in self._ipc_batches(names) if self._parquet is None else self._parquet_batches(names):
                self._check_rows(rows := rows + batch.num_rows)
                if batch.num_rows:
                    yield batch
        if self._parquet is not None and names and rows != self._parquet.metadata.num_rows:
            raise Damaged(f"its footer claims {self._parquet.metadata.num_rows:,} rows, and it has {rows:,}")

    def _check_rows(self, rows: int) -> None:
        if not 0 <= rows <= self._most_rows:
            raise SourceError(f"it claims {rows:,} rows, which is far more than the file holds")

    def _parquet_batches(self, names: Sequence[str]) -> Iterator[Any]:
        import pyarrow as pa

        assert self._parquet is not None
        metadata = self._parquet.metadata
        size = _BATCH_BYTES if len(names) > 1 else _COLUMN_BYTES
        rows = max(min(size // self._row_bytes(metadata), _BATCH_ROWS), 1)
        columns = None if len(names) == len(self.names) else list(names)
        if metadata.num_rows <= rows:
            tables = iter([self._parquet.read(columns, use_threads=False)])
        else:
            batches = self._parquet.iter_batches(rows, columns=columns, use_threads=False)
            tables = (pa.Table.from_batches([batch]) for batch in batches)
        for table in tables:
            # To pyarrow, the name "a.b" also means the member b of a column a.
            yield table if table.num_columns == len(names) else table.select(names)

    def _row_bytes(self, metadata: Any) -> int:
        """A generous estimate, once the row is unpacked."""
        most = max(8 * self._row_values, 1)
        for number in range(0, metadata.num_row_groups, metadata.num_row_groups // _SAMPLED_GROUPS + 1):
            group = metadata.row_group(number)
            values = sum(group.column(column).num_values for column in range(group.num_columns))
            if values > max(group.num_rows, 1) * MOST_VALUES_IN_A_ROW:
                raise SourceError(f"a row has more than {MOST_VALUES_IN_A_ROW:,} values")
            most = max(most, max(8 * values, group.total_byte_size) // max(group.num_rows, 1))
        return most

    def _ipc_reader(self) -> Any:
        import pyarrow as pa

        if self._head == _IPC_FILE:
            return pa.ipc.open_file(self._file)
        return pa.ipc.open_stream(self._file.get_stream(0, self._file.size()))

    def _ipc_batches(self, names: Sequence[str]) -> Iterator[Any]:
        import pyarrow as pa

        reader = self._ipc_reader()
        for batch in (
            map(reader.get_batch, range(reader.num_record_batches)) if self._head == _IPC_FILE else reader
        ):
            self._check_rows(batch.num_rows)
            batch.select(names).validate(full=True)  # pyarrow trusts the file's offsets unless it is asked
            table = pa.Table.from_batches([batch]).select(names)
            for start in range(0, batch.num_rows, _BATCH_ROWS):
                yield table.slice(start, min(_BATCH_ROWS, batch.num_rows - start))


def _columns_in(schema: Any) -> tuple[list[str], int]:
    """Their names, and the values in one row."""
    names = schema.names
    if len(names) > MAX_FIELDS:
        raise SourceError(f"it has more than {MAX_FIELDS:,} columns")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise SourceError(f"two of its columns are called {quote(twice)}")
    if (values := sum(map(_values_in, schema.types))) > MOST_VALUES_IN_A_ROW:
        raise SourceError(f"a row has more than {MOST_VALUES_IN_A_ROW:,} values")
    return names, values


def _values_in(kind: Any, level: int = 1) -> int:
    """How many values one row of an Arrow type has, if each list of no fixed size has one."""
    if level > MAX_LEVELS:
        raise SourceError(f"its {TOO_DEEP}")
    kind = getattr(kind, "storage_type", kind)
    if not kind.num_fields:
        return 1
    inner = sum(_values_in(kind.field(n).type, level + 1) for n in range(kind.num_fields))
    return inner * max(getattr(kind, "list_size", 1), 1)
