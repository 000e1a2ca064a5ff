"""A DuckDB database and a scratch folder, which last for one read."""

import errno
import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from seqrec_cli.data.dataset import Texts
from seqrec_cli.errors import SeqrecError

MEMORY_BYTES = 800_000_000  # past this, DuckDB spills to the scratch folder
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_MOST_THREADS = 4  # each needs its own buffers out of that memory


class Database:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.spill = scratch / "spill"
        self._serial = count()
        self.connection = connect(self.spill)

    def new_name(self) -> str:
        return f"t{next(self._serial)}"

    def new_path(self) -> Path:
        return self.scratch / self.new_name()

    def bind(self, value: object) -> str:
        """SQL that stands for `value`, so that a user's text is never parsed as SQL."""
        name = self.new_name()
        self.connection.execute(f"SET VARIABLE {name} = ?", [value])
        return f"getvariable('{name}')"

    def bind_path(self, path: Path) -> str:
        return self.bind(glob.escape(str(path.absolute())))

    def register(self, frame: object) -> str:
        name = self.new_name()
        self.connection.register(name, frame)
        return name

    def run(self, sql: str) -> None:
        self.rows(sql)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def values(self, sql: str) -> list[Any]:
        return [row[0] for row in self.rows(sql)]

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        return iter(self.connection.sql(sql).to_arrow_reader(1 << 18))

    def texts(self, sql: str) -> Texts:
        """The query's one column, with no Python string made."""
        column = self.connection.sql(sql).to_arrow_table().column(0)
        strings = column.cast(pa.large_string()).combine_chunks()
        _, offsets, utf8 = strings.buffers()
        ends = np.frombuffer(offsets, np.int64, len(strings) + 1)
        return Texts(np.frombuffer(utf8, np.uint8, ends[-1]), ends)

    def register_ids(self, ids: Texts) -> str:
        """A table of `id` and `code`."""
        buffers = pa.py_buffer(ids.offsets), pa.py_buffer(ids.utf8)
        strings = pa.LargeStringArray.from_buffers(len(ids), *buffers)
        return self.register(pa.table({"id": strings, "code": np.arange(len(ids))}))


def connect(
    spill: Path, read_only: Path | None = None, threads: int = 0
) -> duckdb.DuckDBPyConnection:
    """A connection to a database in memory, or to a file that it cannot change."""
    connection = duckdb.connect(
        read_only or ":memory:",
        read_only=read_only is not None,
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "temp_directory": str(spill),
            "memory_limit": f"{MEMORY_BYTES}B",
            "threads": threads or _threads(),
        },
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def _threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(int(asked) if asked.isdecimal() else os.cpu_count() or 1, _MOST_THREADS))


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200]


@contextmanager
def open_database() -> Iterator[Database]:
    with tempfile.TemporaryDirectory(prefix="seqrec-") as scratch:
        database = Database(Path(scratch))
        try:
            yield database
        except (duckdb.IOException, duckdb.OutOfMemoryException, MemoryError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _OUT_OF_ROOM:
                raise
            raise SeqrecError(
                f"Reading ran out of disk or memory ({first_line(error)}). Scratch files go to "
                f"{Path(scratch).parent}; set TMPDIR to a folder with more room."
            ) from error
        except (RuntimeError, duckdb.InterruptException) as error:
            # This is how DuckDB passes on Ctrl-C.
            if "interrupted" in str(error).lower():
                raise KeyboardInterrupt from error
            raise
        finally:
            database.connection.interrupt()
            database.connection.close()
