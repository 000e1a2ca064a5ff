"""Folders of a JSON manifest and memory-mapped arrays, replaced all at once or not at all.

The arrays of one save lie in a subfolder of their own. Renaming the manifest that names that
subfolder is the only step that changes what a reader sees.
"""

import json
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seqrec_cli.errors import InputError

FORMAT_VERSION = 2
MANIFEST = "manifest.json"
_OWN_CHECKSUM = "manifest_checksum"

Array = NDArray[Any]


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block ends well."""
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.partial")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _file_checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            total = zlib.crc32(block, total)
    return total


def _json_checksum(manifest: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest).encode())


def _write_array(path: Path, array: Array) -> int:
    """Write an .npy file, and return the checksum of the bytes that it should hold."""
    total = 0
    with path.open("wb") as file:

        def write(block: bytes) -> None:
            nonlocal total
            total = zlib.crc32(block, total)
            file.write(block)

        # Given the file itself, NumPy writes through C's stdio and misses a failed last block.
        np.save(SimpleNamespace(write=write), array, allow_pickle=False)
        file.flush()
        os.fsync(file.fileno())
    return total


def save(folder: Path, facts: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
    """Replace the folder's content. The caller holds the folder's lock."""
    generation = folder / f"arrays-{uuid.uuid4().hex[:12]}"
    generation.mkdir(parents=True)
    try:
        checksums = {
            name: _write_array(generation / f"{name}.npy", array) for name, array in arrays.items()
        }
        manifest = {
            **facts,
            "format": FORMAT_VERSION,
            "arrays": generation.name,
            "checksums": checksums,
        }
        manifest[_OWN_CHECKSUM] = _json_checksum(manifest)
        with atomic_path(folder / MANIFEST) as draft:
            draft.write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    except BaseException:
        # Ctrl-C can arrive after the rename, when these arrays are already the live ones.
        if not (exists(folder) and generation.name.encode() in (folder / MANIFEST).read_bytes()):
            shutil.rmtree(generation, ignore_errors=True)
        raise
    for older in folder.glob("arrays-*"):
        if older != generation:
            shutil.rmtree(older, ignore_errors=True)


def exists(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()


def damaged(folder: Path, cause: object) -> InputError:
    return InputError(
        f"{folder} is damaged ({cause}). Restore it from a copy, or prepare or train it again."
    )


def read_manifest(folder: Path) -> dict[str, Any]:
    """The facts that were saved, with their "format"."""
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        is_newer = manifest["format"] > FORMAT_VERSION
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, f"{MANIFEST} cannot be read") from error
    if is_newer:
        raise InputError(
            f"{folder} has format {manifest['format']}, and this seqrec reads up to "
            f"{FORMAT_VERSION}. Upgrade seqrec to open it."
        )
    # Format 1 stored no checksum. One that is present counts, in case "format" is what changed.
    stored = manifest.pop(_OWN_CHECKSUM, None)
    if (stored is not None or manifest["format"] != 1) and stored != _json_checksum(manifest):
        raise damaged(folder, f"{MANIFEST} fails its checksum")
    return manifest


def load(folder: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    """The manifest and its arrays, checked against their checksums and mapped copy-on-write."""
    while True:
        manifest = read_manifest(folder)
        try:
            return manifest, _map_arrays(folder / manifest["arrays"], manifest["checksums"])
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            # A changed manifest means that a writer replaced the folder while we read it.
            if read_manifest(folder) == manifest:
                raise damaged(folder, error) from error


def _map_arrays(generation: Path, checksums: Mapping[str, int]) -> dict[str, Array]:
    arrays = {}
    for name, expected in checksums.items():
        path = generation / f"{name}.npy"
        if _file_checksum(path) != expected:
            raise ValueError(f"{path.name} fails its checksum")
        arrays[name] = np.asarray(np.load(path, mmap_mode="c", allow_pickle=False))
    return arrays


def nest(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}
