"""Files of named arrays under a JSON header, with no pickle in them.

A file is an uncompressed `.npz` archive, so NumPy alone can open it. Its `header` member holds the
kind, the format version, the caller's header and the arrays' names; the arrays are `0`, `1`, ...
Reading takes no more memory than the file's size, which may be at most the machine's memory.
"""

import json
import math
import os
import secrets
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ppl import hardware

PathLike = str | os.PathLike[str]


class FileError(ValueError):
    """A file is damaged, of another kind, too large, or from a newer version."""


class Stored(NamedTuple):
    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    version: int


def write(
    path: PathLike, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Replace `path` in one step. On any failure, what was there before is left as it was."""
    with replacing(path) as file:
        pack(file, kind, version, header, arrays)


def read(path: PathLike, kind: str, version: int) -> Stored:
    """A file of this kind, in this format version or an older one. Otherwise a `FileError`."""
    with open(path, "rb") as file:
        return unpack(file, kind, version, path)


@contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` once it is whole and on the disk."""
    final = Path(path).resolve()
    draft = final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.part")
    with writing(path):
        try:
            with open(draft, "xb") as file:
                if final.exists():
                    draft.chmod(final.stat().st_mode)
                yield file
                flush(file)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Names `path` in any error from the system, such as a full disk."""
    try:
        yield
    except OSError as error:
        why = f"Could not write {path}: {error.strerror or error}. What it held is unchanged."
        raise OSError(error.errno, why) from error


def flush(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def pack(
    file: IO[bytes], kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, Any]
) -> None:
    # Names are users' text, so they go in the header and never into the archive's paths.
    text = json.dumps({"kind": kind, "version": version, "header": header, "names": list(arrays)})
    members = {str(number): np.asarray(x) for number, x in enumerate(arrays.values())}
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in ({"header": np.frombuffer(text.encode(), np.uint8)} | members).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)


def unpack(file: IO[bytes], kind: str, version: int, path: PathLike) -> Stored:
    """`path` is for messages."""
    check_size(size := file.seek(0, os.SEEK_END), path)
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > size:
                raise ValueError("its parts are larger than the file")
            top = json.loads(_member(archive, "header").tobytes())
            if top["kind"] != kind:
                raise FileError(f"{path} holds a {top['kind']}, not a {kind}.")
            check_version(top["version"], version, path)
            arrays = {name: _member(archive, str(k)) for k, name in enumerate(top["names"])}
            return Stored(dict(top["header"]), arrays, top["version"])
    except (FileError, MemoryError):
        raise
    except Exception as error:  # Each decoder has its own ways to fail on arbitrary bytes.
        raise damaged(path, kind, error) from error


def check_size(size: int, path: PathLike) -> None:
    if size > hardware.memory():
        raise FileError(
            f"{path} takes {hardware.gigabytes(size)}, and this machine has "
            f"{hardware.gigabytes(hardware.memory())} of memory."
        )


def check_version(found: int, known: int, path: PathLike) -> None:
    if found > known:
        raise FileError(
            f"{path} is in format version {found}, from a newer ppl. This one reads up to version "
            f"{known}: upgrade it."
        )


def damaged(path: PathLike, kind: str, why: object) -> FileError:
    return FileError(f"{path} is damaged or truncated, or is not a ppl {kind} ({why}).")


def _member(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """An array, once its claimed shape is known to match its bytes. Reading checks their CRC."""
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if (
            member.tell() + math.prod(shape) * dtype.itemsize
            != archive.getinfo(member.name).file_size
        ):
            raise ValueError("an array does not have the size that it claims")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
