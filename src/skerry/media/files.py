"""Local files: any for the machine's own user, and for others only those under one folder."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO, FileIO
from pathlib import Path
from urllib.request import url2pathname

from skerry.errors import RequestError
from skerry.media.room import Room

MAX_FILE_BYTES = 500_000_000
_BLOCK_BYTES = 1 << 18


def path_of_url(url: str) -> Path:
    """`file:///a/b` and `file://localhost/a/b` are absolute, and `file://a/b` is relative."""
    path = url[len("file:") :].removeprefix("//")
    if path.lower().startswith("localhost/"):
        path = path[len("localhost") :]
    with _explained():
        return Path(url2pathname(path))


def find_any(path: Path) -> Path:
    """Pipes too, so that a shell can hand over another program's output."""
    with _explained():
        return path.expanduser()


def find_under(root: Path, path: Path) -> Path:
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
        return real


async def read(path: Path, room: Room) -> bytes:
    with _explained():
        size = (await asyncio.to_thread(path.stat)).st_size
        _check_size(size)
        await room(size)
        data = BytesIO(bytes(size))
        with await asyncio.to_thread(FileIO, path) as file:
            while block := await asyncio.to_thread(file.read, _BLOCK_BYTES):
                if (more := data.tell() + len(block) - size) > 0:  # a pipe has no size beforehand
                    size += more
                    _check_size(size)
                    await room(more)
                data.write(block)
    data.truncate()
    return data.getvalue()


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise RequestError(f"the file is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")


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
