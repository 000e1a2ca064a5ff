"""Open a file of any format as tables. Its content decides, not its suffix."""

from seqrec_cli.data.choices import Frame, Reading
from seqrec_cli.data.readers import layouts
from seqrec_cli.data.readers.database import Database
from seqrec_cli.data.readers.delimited import Expected, open_delimited
from seqrec_cli.data.readers.files import File, is_workbook
from seqrec_cli.data.readers.records import holds_records, open_records
from seqrec_cli.data.readers.table import SourceTable
from seqrec_cli.data.readers.text import as_text
from seqrec_cli.data.readers.typed import open_frame, open_parquet
from seqrec_cli.data.readers.workbooks import sheets_as_csv
from seqrec_cli.errors import InputError

Input = File | Frame


def open_tables(
    database: Database, source: Input, expected: Expected, reading: Reading
) -> list[SourceTable]:
    """One table, or one per sheet of a workbook, or none if the file is empty."""
    if not isinstance(source, File):
        return [open_frame(database, source)]
    if source.head().startswith(b"PAR1"):
        return [open_parquet(database, source)]
    if is_workbook(source):
        sheets = sheets_as_csv(
            database, source, reading.get("sheet"), expected.earlier.get("sheet")
        )
        texts = [as_text(database, sheet, "utf-8") for sheet in sheets]
        return [open_delimited(database, text, expected, ",") for text in texts if text.has_quotes]
    text = as_text(database, source, reading.get("encoding"), expected.earlier.get("encoding"))
    if not text.start.strip(" \n\t,;"):
        return []
    if holds_records(text):
        return [open_records(database, text, needs_rare_keys=not expected.is_log)]
    if text.start.lstrip()[:14].lower().startswith(("<!doctype", "<html", "<?xml")):
        raise InputError(
            f"{source.label} is a web page or XML, not a table. Fetch the file itself, or export "
            "it as CSV."
        )
    return [layouts.with_known_names(open_delimited(database, text, expected), source.name)]
