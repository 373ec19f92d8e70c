"""How long a clip may be, and the bounds on its parts that keep decoding it in bounded memory."""

from skerry.errors import RequestError

MAX_SECONDS = 1200
MIN_RATE, MAX_RATE = 1000, 768_000
MAX_PACKETS = 500_000  # of all tracks: the longest clip beside 240 pictures a second has fewer
MAX_PART_BYTES = 16_000_000  # a file's tags with their cover art, or one packet
MAX_FRAME_VALUES = 8 * 65_536  # FLAC's largest
MAX_TRACKS = 32

_LIMIT = f"the limit of {MAX_SECONDS // 60} minutes"


def check_seconds(seconds: float) -> None:
    if seconds > MAX_SECONDS + 0.5:  # lossy encoders pad a clip
        raise RequestError(f"it is longer than {_LIMIT}")


def check_packets(count: int) -> None:
    if count > MAX_PACKETS:
        raise RequestError(f"it has over {MAX_PACKETS} packets, too many for {_LIMIT}")


def check_rate(rate: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise RequestError(f"its sample rate, {rate} Hz, is outside {MIN_RATE} to {MAX_RATE} Hz")
