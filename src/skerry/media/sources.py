"""The bytes that a caller's reference stands for."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from msgspec import Struct

from skerry.errors import RequestError
from skerry.media import files, inline
from skerry.media.room import Room, any_room
from skerry.media.threads import run_to_its_end

_HTTP = re.compile(r"\s{0,256}https?://", re.IGNORECASE)
_FILE = re.compile(r"\s{0,256}file:", re.IGNORECASE)
_OTHER_SCHEME = re.compile(r"\s{0,256}([a-z][a-z0-9+.-]{1,15}):(?:https?:)?//", re.IGNORECASE)
_LONGEST_PATH = 4096
_INLINE_THREAD = ThreadPoolExecutor(max_workers=1, thread_name_prefix="skerry-base64")


class MediaPolicy(Struct, frozen=True, kw_only=True):
    """What a reference may reach. The defaults suit callers who don't own the machine."""

    allow_private_urls: bool = False
    media_root: Path | None = None
    any_file: bool = False


async def read_source(
    source: bytes | Path | str, policy: MediaPolicy, room: Room = any_room
) -> bytes:
    """`room` is asked for downloads and files. The caller has counted what it gave inline."""
    if isinstance(source, bytes):
        return source
    if isinstance(source, Path):
        return await _read_file(source, policy, room)
    if _HTTP.match(source):
        from skerry.media.fetch import fetch  # httpx is slow to import

        return await fetch(source, room, allow_private=policy.allow_private_urls)
    return await _read_without_network(source, policy, room)


async def _read_without_network(source: str, policy: MediaPolicy, room: Room) -> bytes:
    if not source or source.isspace():
        raise RequestError("it is empty")
    if inline.DATA_URL.match(source):
        return await run_to_its_end(_INLINE_THREAD, partial(inline.decode_data_url, source))
    if _FILE.match(source):
        if len(source) > 3 * _LONGEST_PATH:
            raise RequestError("the path is not valid")
        return await _read_file(files.path_of_url(source.strip()), policy, room)
    if scheme := _OTHER_SCHEME.match(source):
        raise RequestError(f"{scheme[1]}: URLs are not supported; use http, https, data or file")
    # The alphabet can't tell base64 from a path: "/9j/4AAQ" and "/home/me/cat" are both.
    # Nor can the start alone: "//tmp/a.mp3" begins as an MP3's base64 does.
    if len(source) > _LONGEST_PATH or ("." not in source and inline.starts_like_media(source)):
        return await run_to_its_end(_INLINE_THREAD, partial(inline.decode_base64, source))
    try:
        return await _read_file(Path(source), policy, room)
    except RequestError as error:
        if Path(source).suffix or error.code:
            raise
        raise RequestError(
            f"it is not a URL, or an image or audio in base64; as a path, {error}"
        ) from None


async def _read_file(path: Path, policy: MediaPolicy, room: Room) -> bytes:
    if policy.any_file:
        found = await asyncio.to_thread(files.find_any, path)
    elif policy.media_root is None:
        raise RequestError("local files are read only by a server started with --media-root")
    else:
        found = await asyncio.to_thread(files.find_under, policy.media_root, path)
    return await files.read(found, room)
