"""Local files: any for the machine's own user, and for others only those under one folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.request import url2pathname

from skerry.errors import RequestError

MAX_FILE_BYTES = 500_000_000
_BLOCK_BYTES = 1 << 20


def path_of_url(url: str) -> Path:
    """`file:///a/b` and `file://localhost/a/b` are absolute, and `file://a/b` is relative."""
    path = url[len("file:") :].removeprefix("//")
    if path.lower().startswith("localhost/"):
        path = path[len("localhost") :]
    with _explained():
        return Path(url2pathname(path))


def read_any(path: Path) -> bytes:
    """Pipes too, so that a shell can hand over another program's output."""
    with _explained():
        return _read(path.expanduser())


def read_under(root: Path, path: Path) -> bytes:
    """A relative path starts at the root. What lies outside gets one answer, there or not."""
    outside = RequestError("the file is outside the server's --media-root")
    with _explained():
        real_root = root.resolve()
        # By name first: even looking up a path on Windows can call another machine.
        named = Path(os.path.normpath(real_root / path))
        if not any(named.is_relative_to(each) for each in (real_root, root.absolute())):
            raise outside
        real = Path(os.path.realpath(named))
        if not real.is_relative_to(real_root):
            raise outside
        # Strictly this time, since the lenient form gives up part-way at a loop of links.
        if Path(os.path.realpath(named, strict=True)) != real or not real.is_file():
            raise RequestError("it is not a regular file")
        return _read(real)


def _read(path: Path) -> bytes:
    too_large = RequestError(f"the file is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise too_large
    data = bytearray()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):  # a pipe has no size to check beforehand
            data += block
            if len(data) > MAX_FILE_BYTES:
                raise too_large
    return bytes(data)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise RequestError("there is no such file") from None
    except OSError as error:
        raise RequestError(f"the file can't be opened ({error.strerror})") from None
    except (ValueError, RuntimeError):
        raise RequestError("the path is not valid") from None
