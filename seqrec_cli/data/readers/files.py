"""Folders, archives and compressed files, opened down to plain files."""

import bz2
import gzip
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from seqrec_cli.data.readers.database import Database, first_line
from seqrec_cli.errors import InputError

MOST_LAYERS = 4
MOST_MEMBERS = 100_000
MOST_EXPANSION = 200  # times the packed size
FREE_EXPANSION = 256 << 20  # bytes allowed whatever the packed size

_BLOCK = 1 << 20
_COMPRESSED_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$", re.IGNORECASE)
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": partial(pa.CompressedInputStream, compression="zstd"),
}
# zipfile raises RuntimeError for a password, or a method of compression that it lacks.
DAMAGE = (EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
_NOT_DATA = re.compile(
    r"\..*|~\$.*|_(success|(common_)?metadata|(started|committed)_.*)"
    r"|(readme|licen[cs]e|changelog)(\..*)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|pdf|html?|png|jpe?g|docx?|sh|pl|py|ipynb|crc)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class File:
    path: Path  # where its bytes are
    name: str  # its own name, less any suffix of compression
    label: str  # what messages call it
    is_found: bool = False  # it lay in a folder or archive, and was not named by the user
    folder: str = ""  # the name of the folder that holds it

    def head(self, size: int = 512) -> bytes:
        with self.path.open("rb") as file:
            return file.read(size)


def plain_name(name: str) -> str:
    return _COMPRESSED_SUFFIX.sub("", name)


def stem_of(name: str) -> str:
    """A file's name without its suffixes."""
    return re.sub(r"(\.[A-Za-z][A-Za-z0-9]{0,6})+$", "", name) or name


def plain_files(database: Database, places: Iterable[Path]) -> list[File]:
    """Every data file at or under the places, unpacked into the scratch folder if need be."""
    packed: dict[Path, File] = {}
    for place in places:
        for file in _listed(database, place):
            packed.setdefault(file.path.resolve(), file)
    return [plain for file in packed.values() for plain in _Unpacker(database, file).unpack(file)]


def check_expansion(label: str, expanded: int, packed: int) -> None:
    if expanded > max(FREE_EXPANSION, MOST_EXPANSION * packed):
        raise InputError(
            f"{label} expands to over {MOST_EXPANSION} times its size, which is past the limit. "
            "If you trust it, unpack it yourself and pass what it holds."
        )


def is_workbook(file: File) -> bool:
    if file.head().startswith(b"\xd0\xcf\x11\xe0"):
        return True
    if not file.head().startswith(b"PK"):
        return False
    with zipfile.ZipFile(file.path) as archive:
        return not {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}.isdisjoint(
            archive.namelist()
        )


def _listed(database: Database, place: Path) -> Iterator[File]:
    if place.is_dir():
        inside = (path.relative_to(place).as_posix() for path in place.rglob("*") if path.is_file())
        for name in _data_names(inside):
            path = place / name
            yield File(path, path.name, str(path), is_found=True, folder=path.parent.name)
    elif place.is_file():
        yield File(place, place.name, str(place), folder=place.parent.name)
    elif place.exists():  # a pipe, which can be read only once
        with place.open("rb") as pipe:
            yield File(_copied(database, pipe), place.name, str(place))
    else:
        raise InputError(f"There is no file or folder {str(place)!r}. Check the path.")


def _data_names(names: Iterable[str]) -> list[str]:
    """The names that may hold data, with part-2 before part-10."""

    def is_data(name: str) -> bool:
        *folders, last = PurePosixPath(name).parts or ("",)
        is_hidden = any(re.match(r"\.[^.]|__MACOSX$|_temporary$", folder) for folder in folders)
        return not is_hidden and not _NOT_DATA.fullmatch(last)

    def padded(name: str) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name

    return sorted(filter(is_data, set(names)), key=padded)


def _copied(database: Database, stream: IO[bytes]) -> Path:
    # The name is ours, so no member of an archive can choose where it lands.
    path = database.new_path()
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy, _BLOCK)
    return path


class _Unpacker:
    """Unpacks a file and the archives inside it. The limits hold for all of them together."""

    def __init__(self, database: Database, outer: File) -> None:
        self.database, self.outer = database, outer
        self.packed_size = outer.path.stat().st_size
        self.expanded = [0] * MOST_LAYERS
        self.members = 0

    def unpack(self, file: File, layer: int = 0) -> list[File]:
        try:
            inner = self._open_layer(file, layer)
        except (*DAMAGE, OSError) as error:
            if isinstance(error, OSError) and error.errno is not None:
                raise
            raise InputError(
                f"{file.label} cannot be unpacked: it is cut short, corrupt or locked "
                f"({first_line(error)}). Fetch or export it again."
            ) from error
        if inner is None:
            return [file]
        if layer > 0:
            file.path.unlink()
        return [plain for each in inner for plain in self.unpack(each, layer + 1)]

    def _open_layer(self, file: File, layer: int) -> list[File] | None:
        head = file.head()
        for signature, decompressor in _DECOMPRESSORS.items():
            if re.match(signature, head):
                return [self._decompress(file, layer, decompressor)]
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not is_workbook(file):
            with zipfile.ZipFile(file.path) as zipped:
                entries = [each for each in zipped.infolist() if not each.is_dir()]
                members = [(e.filename, e.file_size, partial(zipped.open, e)) for e in entries]
                return self._extract(file, layer, members)
        if head[257:263] in (b"ustar\0", b"ustar "):
            with tarfile.open(file.path, "r:") as tar:
                regular = (each for each in tar if each.isfile())
                opened = ((e.name, e.size, partial(tar.extractfile, e)) for e in regular)
                files = self._extract(file, layer, opened)
                # tarfile takes a cut between two members for the end.
                if file.path.stat().st_size < tar.offset + tarfile.BLOCKSIZE:
                    raise EOFError("its end is missing")
                return files
        return None

    def _spend(self, layer: int, size: int) -> None:
        if layer >= MOST_LAYERS:
            raise InputError(
                f"{self.outer.label} nests archives more than {MOST_LAYERS} deep. "
                "Unpack it yourself and pass what it holds."
            )
        self.expanded[layer] += size
        check_expansion(self.outer.label, self.expanded[layer], self.packed_size)

    def _decompress(self, file: File, layer: int, decompressor: Callable[[IO[bytes]], Any]) -> File:
        path = self.database.new_path()
        with file.path.open("rb") as packed, decompressor(packed) as stream, path.open("wb") as out:
            while block := stream.read(_BLOCK):
                self._spend(layer, len(block))
                check_expansion(file.label, out.tell(), packed.tell())
                out.write(block)
        return replace(file, path=path, name=plain_name(file.name))

    def _extract(
        self, archive: File, layer: int, members: Iterable[tuple[str, int, Callable[[], Any]]]
    ) -> list[File]:
        openers: dict[str, Callable[[], Any]] = {}
        for name, size, opener in members:
            self._spend(layer, size)
            self.members += 1
            if self.members > MOST_MEMBERS:
                raise InputError(
                    f"{archive.label} holds over {MOST_MEMBERS:,} files. Join them into fewer."
                )
            if name in openers:
                raise InputError(f"{archive.label} holds {name!r} twice. Pack it again with one.")
            openers[name] = opener
        files = []
        for name in _data_names(openers):
            with openers[name]() as stream:
                path = _copied(self.database, stream)
            member, label = PurePosixPath(name), f"{name} in {archive.label}"
            files.append(File(path, member.name, label, is_found=True, folder=member.parent.name))
        return files
