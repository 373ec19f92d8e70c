"""Bytes written out in the request itself: data URLs and base64."""

import base64
from urllib.parse import unquote, unquote_to_bytes

from skerry.errors import RequestError
from skerry.media.formats import identify

_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_WHITESPACE = b" \t\r\n\f\v"


def decode_data_url(url: str) -> bytes:
    header, comma, payload = url.partition(",")
    if not comma:
        raise RequestError("its data URL has no comma before the data")
    # A quoted parameter may hold a comma of its own.
    if header.count('"') % 2:
        rest_of_value, _, payload = payload.partition('"')
        rest_of_header, _, payload = payload.partition(",")
        header += rest_of_value + rest_of_header
    parameters = (parameter.strip().lower() for parameter in unquote(header).split(";"))
    if "base64" in parameters or starts_like_an_image(payload):
        return decode_base64(payload)
    return unquote_to_bytes(payload.encode(errors="replace"))


def decode_base64(text: str) -> bytes:
    """Either alphabet, wrapped or not, padded or not, percent-encoded or not."""
    try:
        digits = unquote_to_bytes(text).translate(_TO_STANDARD, _WHITESPACE).rstrip(b"=")
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise RequestError("its base64 is not valid") from None


def starts_like_an_image(text: str) -> bool:
    """Whether this is the base64 of an image, going by its first bytes."""
    digits = "".join(unquote(text[:256]).split())[:32]
    try:
        return identify(decode_base64(digits)) is not None
    except RequestError:
        return False
