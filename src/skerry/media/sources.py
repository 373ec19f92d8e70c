"""The bytes that a caller's reference stands for."""

import asyncio
import re
from pathlib import Path

from msgspec import Struct

from skerry.errors import RequestError
from skerry.media import files, inline
from skerry.media.fetch import fetch

_HTTP = re.compile(r"\s*https?://", re.IGNORECASE)
_DATA = re.compile(r"\s*data:", re.IGNORECASE)
_FILE = re.compile(r"\s*file:", re.IGNORECASE)
_OTHER_SCHEME = re.compile(r"\s*([a-z][a-z0-9+.-]{1,15}):(?:https?:)?//", re.IGNORECASE)
_LONGEST_PATH = 4096


class MediaPolicy(Struct, frozen=True, kw_only=True):
    """What a reference may reach. The defaults suit callers who don't own the machine."""

    allow_private_urls: bool = False
    media_root: Path | None = None
    any_file: bool = False


async def read_source(source: bytes | Path | str, policy: MediaPolicy) -> bytes:
    if isinstance(source, bytes):
        return source
    if isinstance(source, Path):
        return await asyncio.to_thread(_read_file, source, policy)
    if _HTTP.match(source):
        return await fetch(source, allow_private=policy.allow_private_urls)
    return await asyncio.to_thread(_read_without_network, source, policy)


def _read_without_network(source: str, policy: MediaPolicy) -> bytes:
    if not source.strip():
        raise RequestError("it is empty")
    if _DATA.match(source):
        return inline.decode_data_url(source)
    if _FILE.match(source):
        return _read_file(files.path_of_url(source.strip()), policy)
    if scheme := _OTHER_SCHEME.match(source):
        raise RequestError(f"{scheme[1]}: URLs are not supported; use http, https, data or file")
    # The alphabet can't tell base64 from a path: "/9j/4AAQ" and "/home/me/cat" are both.
    if len(source) > _LONGEST_PATH or inline.starts_like_an_image(source):
        return inline.decode_base64(source)
    try:
        return _read_file(Path(source), policy)
    except RequestError as error:
        if Path(source).suffix:
            raise
        raise RequestError(f"it is not a URL or an image in base64; as a path, {error}") from None


def _read_file(path: Path, policy: MediaPolicy) -> bytes:
    if policy.any_file:
        return files.read_any(path)
    if policy.media_root is None:
        raise RequestError("local files are read only by a server started with --media-root")
    return files.read_under(policy.media_root, path)
