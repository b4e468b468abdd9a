"""The envelope of every stored file: what it is, what it was made for, and whether it is whole."""

import contextlib
import hashlib
import importlib.util
import json
import os
import secrets
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Literal

import torch

from cdynamo._C import PackageError, version

Kind = Literal["package", "compiled function", "replay record"]
PathName = str | os.PathLike[str]

FORMAT_VERSION = 2
MAGIC = b"\x89CDYNAMO"
_LENGTHS = struct.Struct("<IQ")  # Of the header and of the payload.
_HEADER_START = len(MAGIC) + _LENGTHS.size
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def _python_identity() -> str:
    return f"{sys.implementation.cache_tag} (bytecode {importlib.util.MAGIC_NUMBER.hex()})"


def _torch_identity() -> str:
    return ".".join(torch.__version__.split(".")[:2])


def seal(kind: Kind, payload: bytes) -> bytes:
    header = json.dumps(
        {
            "kind": kind,
            "format": FORMAT_VERSION,
            "python": _python_identity(),
            "torch": _torch_identity(),
            "cdynamo": version,
        }
    ).encode()
    content = b"".join((MAGIC, _LENGTHS.pack(len(header), len(payload)), header, payload))
    return content + hashlib.sha256(content).digest()


def unseal(kind: Kind, content: bytes) -> bytes:
    """Returns the payload, or raises a `PackageError` that says why this process cannot use it."""
    if not MAGIC.startswith(content[: len(MAGIC)]):
        raise PackageError("it is not a cdynamo file")
    if len(content) < _HEADER_START:
        raise PackageError(f"it is truncated: it has only {len(content)} bytes")
    header_size, payload_size = _LENGTHS.unpack_from(content, len(MAGIC))
    payload_start = _HEADER_START + header_size
    end = payload_start + payload_size
    if len(content) < end + _CHECKSUM_SIZE:
        raise PackageError(f"it is truncated or corrupt: it has {len(content)} of {end + _CHECKSUM_SIZE} bytes")
    if hashlib.sha256(content[:end]).digest() != content[end:]:
        raise PackageError("it is corrupt or was altered: its checksum does not match")
    _check_header(kind, content[_HEADER_START:payload_start])
    return content[payload_start:end]


def _check_header(kind: Kind, text: bytes) -> None:
    try:
        header = json.loads(text)
        if header["format"] > FORMAT_VERSION:
            raise PackageError(
                f"it has format version {header['format']}, from the newer cdynamo {header['cdynamo']}; "
                f"this release reads up to version {FORMAT_VERSION}"
            )
        if header["kind"] != kind:
            raise PackageError(f"it holds a {header['kind']}, not a {kind}")
        if header["python"] != _python_identity():
            raise PackageError(f"it was made for another Python, {header['python']}; this is {_python_identity()}")
        if header["torch"] != _torch_identity() and kind != "replay record":
            raise PackageError(f"it was made for PyTorch {header['torch']}; this is {_torch_identity()}")
    except (ValueError, KeyError, TypeError) as error:
        raise PackageError("its header is malformed") from error


def read(file: PathName | BinaryIO) -> bytes:
    content = Path(file).read_bytes() if isinstance(file, str | os.PathLike) else file.read()
    if not isinstance(content, bytes):
        raise TypeError("the file must be opened in binary mode")
    return content


def write_atomically(path: PathName, content: bytes, *, private: bool = False) -> None:
    """Readers see the old file or the new one. After an `OSError`, such as a full disk, only the old one is there."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    mode = 0o600 if private else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if not private and target.exists():
                temporary.chmod(target.stat().st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


@contextlib.contextmanager
def refusing(kind: Kind, file: PathName | BinaryIO) -> Iterator[None]:
    """Turns whatever stops a file from loading into a `PackageError` that names the file."""
    try:
        yield
    except Exception as error:
        name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", "this stream")
        cause = error if isinstance(error, PackageError) else f"{type(error).__name__}: {error}"
        raise PackageError(f"Cannot load a {kind} from {name}: {cause}") from error
