"""Where datasets and runs live, and which of them a command uses by default."""

import itertools
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from seqrec_cli.data import storage
from seqrec_cli.data.dataset import Dataset
from seqrec_cli.errors import InputError, SeqrecError, unknown

Kind = Literal["dataset", "run"]

_NAME = re.compile(r"\w[\w.+-]*")
_LONGEST_NAME = 100
_HOW_TO_MAKE = {
    "dataset": "Make one with `seqrec prepare`, for example `seqrec prepare demo`.",
    "run": "Make one with `seqrec train`, for example `seqrec train flsie`.",
}


class Workspace:
    """The folder `root`, else `SEQREC_HOME`, else `./.seqrec`."""

    def __init__(self, root: str | Path | None = None) -> None:
        self.root = Path(root or os.environ.get("SEQREC_HOME") or ".seqrec").expanduser()

    def folder(self, kind: Kind, name: str) -> Path:
        # Many scripts write their vowels as combining marks, which are not `\w`.
        letters = "".join(each for each in name if not unicodedata.category(each).startswith("M"))
        if not _NAME.fullmatch(letters) or len(name) > _LONGEST_NAME:
            raise InputError(
                f"{name!r} cannot name a {kind}. Use up to {_LONGEST_NAME} letters, digits and "
                ". _ + -, starting with a letter or digit."
            )
        return self.root / f"{kind}s" / name

    def names(self, kind: Kind) -> list[str]:
        manifests = (self.root / f"{kind}s").glob(f"*/{storage.MANIFEST}")
        return sorted(manifest.parent.name for manifest in manifests)

    def latest(self, kind: Kind) -> str | None:
        """The default dataset or run. None if there is none, or its pointer file is damaged."""
        try:
            name = self._pointer(kind).read_text(encoding="utf-8").strip()
        except (OSError, UnicodeDecodeError):
            return None
        return name if name in self.names(kind) else None

    def mark_latest(self, kind: Kind, name: str) -> None:
        pointer = self._pointer(kind)
        if pointer.is_dir():
            raise InputError(
                f"The {kind} {name} is stored, but cannot become the default: {pointer} is a "
                "folder. Delete that folder."
            )
        with storage.atomic_path(pointer) as draft:
            draft.write_text(name, encoding="utf-8")

    def _pointer(self, kind: Kind) -> Path:
        return self.root / f"latest-{kind}"

    def find(self, kind: Kind, name: str | None = None) -> Path:
        """The folder of a dataset or run that exists; the latest when no name is given."""
        name = self.latest(kind) if name is None else name
        if name is None and self._pointer(kind).exists():
            raise InputError(
                f"{self._pointer(kind)} is damaged, or names a {kind} that was deleted. Name a "
                f"{kind} from `seqrec list`, or write its name in that file. {_HOW_TO_MAKE[kind]}"
            )
        if name is None:
            raise InputError(f"There is no finished {kind} in {self.root}. {_HOW_TO_MAKE[kind]}")
        if name not in self.names(kind):
            raise unknown(kind, name, self.names(kind), _HOW_TO_MAKE[kind])
        return self.folder(kind, name)

    @contextmanager
    def writing(self, kind: Kind, name: str, wait: bool = True) -> Iterator[Path]:
        """Yield a folder that no other process is writing."""
        from filelock import FileLock, Timeout

        folder = self.folder(kind, name)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(folder / ".lock").acquire(timeout=-1 if wait else 0)
        except Timeout:
            raise SeqrecError(
                f"Another command is writing the {kind} {name!r}. Wait for it to end."
            ) from None
        with held:
            yield folder

    def reserve_number(self, stem: str) -> int:
        """Make the folder of the run `stem-N`, with an N that no other process gets."""
        (self.root / "runs").mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            with suppress(FileExistsError):
                self.folder("run", f"{stem}-{number}").mkdir()
                break
        return number

    def save_dataset(self, dataset: Dataset) -> None:
        with self.writing("dataset", dataset.name) as folder:
            dataset.save(folder)
            self.mark_latest("dataset", dataset.name)

    def load_dataset(self, name: str | None = None) -> Dataset:
        return Dataset.load(self.find("dataset", name))
