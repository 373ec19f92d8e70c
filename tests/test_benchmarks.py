"""The benchmarks' own sums and reports. Nothing here is timed."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from xml.etree import ElementTree

import pytest
from benchmarks.chart import svg
from benchmarks.client import Stream
from benchmarks.peaks import Peaks
from benchmarks.report import markdown
from benchmarks.results import Duel, Heat, Race, Results

EVENTS = (
    'data: {"choices": [{"text": "caf\u00e9"}]}\n\n'
    'data: {"choices": [{"text": " au lait", "finish_reason": "length"}]}\n\n'
    'data: {"choices": [], "usage": {"prompt_tokens": 5, "completion_tokens": 4, '
    '"prompt_tokens_details": {"cached_tokens": 0}}}\n\n'
    "data: [DONE]\n\n"
).encode()


def answer_to(events):
    class ByteByByte(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            self.wfile.write(b"".join(b"1\r\n%c\r\n" % byte for byte in events) + b"0\r\n\r\n")

    with HTTPServer(("127.0.0.1", 0), ByteByByte) as server:
        threading.Thread(target=server.handle_request).start()
        return Stream(server.server_port, "/", {}).start().answer()


def test_events_are_read_wherever_they_are_cut():
    answer = answer_to(EVENTS)
    assert (answer.text, answer.prompt_tokens, answer.new_tokens) == ("caf\u00e9 au lait", 5, 4)
    assert answer.sent < answer.pieces[0][0] < answer.finished


def test_half_an_answer_is_never_timed():
    with pytest.raises(SystemExit, match="no whole answer"):
        answer_to(EVENTS[:60])


def test_saved_results_show_wins_and_losses(tmp_path):
    def heat(ours, theirs):
        peaks = [Peaks(1e12, 1e12, 2e10)] * 3
        return Heat(Duel(ours, theirs), [0.5] * 3, peaks, "memory", 300.0, 200.0, "-fa on")

    heats = {"decode": heat([1, 9, 1], [2, 2, 1]), "prefill": heat([2, 2, 2], [1, 1, 1])}
    Results("A & B", 2, races={"race": Race("avx512", heats)}).write(tmp_path / "results.json")
    results = Results.read(tmp_path / "results.json")

    tables = markdown(results)
    assert "| 127 (14 to 127) | 63.5 (63.5 to 127.0) | 2.00x | 1.6x |" in tables
    assert "| 0.50x | 5x, **missed** |" in tables
    assert "| 254 | memory | 50% | 25% |" in tables
    labels = {each.text for each in ElementTree.fromstring(svg(results)).iter()}
    assert {"2.00x", "0.50x, slower"} <= labels
