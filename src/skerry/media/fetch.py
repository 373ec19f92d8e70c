"""Downloads a URL that a stranger may have chosen."""

import asyncio
import base64
import socket
import ssl
import zlib
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import cache
from io import BytesIO

import httpx

from skerry.errors import RequestError
from skerry.media.addresses import is_public
from skerry.media.room import Room

MAX_DOWNLOAD_BYTES = 100_000_000
MAX_SECONDS = 30.0
MAX_REDIRECTS = 5

_CONNECT_SECONDS = 5.0  # for one address, so that a dead one leaves time for the host's others
_HEADERS = {
    "User-Agent": "skerry",
    "Accept": "image/*,audio/*,*/*;q=0.5",
    "Accept-Encoding": "identity",
}
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_STEP_BYTES = 1 << 18


async def fetch(url: str, room: Room, *, allow_private: bool) -> bytes:
    clock, deadline = asyncio.get_running_loop().time, asyncio.timeout(MAX_SECONDS)

    async def room_off_the_clock(size: int) -> None:
        """Waiting behind other requests is not the host's fault."""
        left = (deadline.when() or 0) - clock()
        if left <= 0:
            raise TimeoutError
        deadline.reschedule(None)
        await room(size)
        deadline.reschedule(clock() + left)

    try:
        async with deadline:
            return await _follow(httpx.URL(url.strip()), room_off_the_clock, allow_private)
    except TimeoutError:
        raise RequestError(f"the download took longer than {MAX_SECONDS:g} seconds") from None
    except (httpx.InvalidURL, ValueError):
        raise RequestError("its URL is not valid") from None
    except socket.gaierror:
        raise RequestError("its host was not found") from None
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        cause = str(error) or "no answer"
        raise RequestError(f"connecting to its host failed ({cause:.200})") from None
    except (httpx.HTTPError, OSError, zlib.error):
        raise RequestError("the download was cut short or garbled") from None


async def _follow(url: httpx.URL, room: Room, allow_private: bool) -> bytes:
    tls = await asyncio.to_thread(_tls_context)
    for _ in range(MAX_REDIRECTS + 1):
        addresses = await _permitted_addresses(url, allow_private)
        # A bare transport has no proxy, cookies or log. Each hop has its own, since a connection
        # whose certificate was checked for one name must not be used again for another.
        async with (
            httpx.AsyncHTTPTransport(verify=tls) as transport,
            aclosing(await _get(transport, url, addresses)) as response,
        ):
            if not response.has_redirect_location:
                return await _read_body(response, room)
            url = url.join(response.headers["Location"])
    raise RequestError(f"its URL redirects more than {MAX_REDIRECTS} times")


@cache
def _tls_context() -> ssl.SSLContext:
    return httpx.create_ssl_context()


async def _permitted_addresses(url: httpx.URL, allow_private: bool) -> list[str]:
    if url.scheme not in ("http", "https"):
        raise RequestError("its URL redirects to one that is not http or https")
    if not url.raw_host or not 0 <= (url.port or 0) <= 65535:
        raise httpx.InvalidURL("no host, or no such port")
    loop = asyncio.get_running_loop()
    found = await loop.getaddrinfo(url.raw_host.decode(), None, type=socket.SOCK_STREAM)
    addresses = [str(address[0]) for *_, address in found]
    permitted = [address for address in addresses if allow_private or is_public(address)]
    if not permitted:
        raise RequestError(
            "its URL leads to a private or loopback address, "
            "which needs a server started with --allow-private-urls"
        )
    return permitted


async def _get(
    transport: httpx.AsyncHTTPTransport, url: httpx.URL, addresses: list[str]
) -> httpx.Response:
    for address in addresses[:-1]:
        try:
            return await transport.handle_async_request(_request_to(address, url))
        except (httpx.ConnectError, httpx.ConnectTimeout):
            continue
    return await transport.handle_async_request(_request_to(addresses[-1], url))


def _request_to(address: str, url: httpx.URL) -> httpx.Request:
    """Goes to the very address that was checked: a second look-up could give another."""
    headers = {**_HEADERS, "Host": url.netloc.decode()}
    if url.userinfo:
        credentials = base64.b64encode(f"{url.username}:{url.password}".encode())
        headers["Authorization"] = f"Basic {credentials.decode()}"
    extensions = {"sni_hostname": url.raw_host.decode(), "timeout": {"connect": _CONNECT_SECONDS}}
    return httpx.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)


async def _read_body(response: httpx.Response, room: Room) -> bytes:
    if not response.is_success:
        raise RequestError(f"its host answered with status {response.status_code}")
    granted = max(int(response.headers.get("Content-Length", 0)), 0)
    _check_size(granted)
    await room(granted)
    body = BytesIO(bytes(granted))
    async with aclosing(_blocks(response)) as blocks:
        async for block in blocks:
            size = body.tell() + len(block)
            _check_size(size)
            if size > granted:  # by a sixteenth, so that a body that drips asks seldom
                await room(size + size // 16 - granted)
                granted = size + size // 16
            body.write(block)
    body.truncate()
    return body.getvalue()


async def _blocks(response: httpx.Response) -> AsyncGenerator[bytes, None]:
    # Object stores send what they hold, whatever was asked for. httpx would inflate it unbounded.
    packed = response.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip", "deflate")
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    async for block in response.aiter_raw():
        if not packed:
            yield block
            continue
        while inflated := inflater.decompress(block, _STEP_BYTES):
            yield inflated
            block = inflater.unconsumed_tail
            await asyncio.sleep(0)
        if inflater.eof:
            return


def _check_size(size: int) -> None:
    if size > MAX_DOWNLOAD_BYTES:
        limit = MAX_DOWNLOAD_BYTES // 10**6
        raise RequestError(f"the download is larger than the limit of {limit} MB")
