"""How many packets an MP4 file claims to hold.

FFmpeg builds its index from that figure before it reads a packet, so one wrong number in a small
file would take gigabytes.
"""

import struct

_HOLDERS = {b"moov", b"trak", b"mdia", b"minf", b"stbl", b"moof", b"traf"}
_COUNT_OFFSETS = {b"stsz": 8, b"stz2": 8, b"trun": 4}


def claimed_packets(data: bytes, start: int, max_boxes: int) -> int | None:
    """Over all tracks and fragments. None if there are too many boxes to tell."""
    packets = 0
    for _ in range(max_boxes):
        if start + 16 > len(data):
            return packets
        length, kind, long_length = struct.unpack_from(">I4sQ", data, start)
        length, body = (long_length, start + 16) if length == 1 else (length, start + 8)
        if kind in _COUNT_OFFSETS:
            count = body + _COUNT_OFFSETS[kind]
            packets += int.from_bytes(data[count : count + 4])
        # A holder's boxes end where it does, so stepping in needs no way back out.
        start = body if kind in _HOLDERS else max(start + length, body)
        if length == 0 and kind not in _HOLDERS:  # it runs to the end, as padding does
            return packets
    return None
