"""The script that `workbooks.py` runs: a job as JSON on standard input, a result on output."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import fastexcel
from pyarrow import csv


def export(job: dict[str, Any]) -> dict[str, Any]:
    workbook = fastexcel.read_excel(Path(job["path"]).read_bytes())
    names, is_chosen = workbook.sheet_names, job["sheet"] in workbook.sheet_names
    paths: dict[str, str] = {}
    for name in [job["sheet"]] if is_chosen else names:
        sheet = workbook.load_sheet(name, header_row=None, dtypes="string")
        if sheet.height * sheet.width > job["most_cells"]:
            return {"is_too_large": True}
        if sheet.height and (sheet.visible == "visible" or is_chosen):
            paths[name] = f"{job['output']}-{len(paths)}"
            csv.write_csv(sheet.to_arrow(), paths[name], csv.WriteOptions(include_header=False))
    return {"is_too_large": False, "names": names, "paths": paths}


def limit_memory(most_bytes: int) -> None:
    # Windows has no such limits, and a lower one that is already set cannot be raised.
    with suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))


if __name__ == "__main__":
    job = json.load(sys.stdin)
    limit_memory(job["most_bytes"])
    json.dump(export(job), sys.stdout)
