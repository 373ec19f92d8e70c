import asyncio
import gzip
import itertools
import socket
import time

import pytest

from skerry.errors import RequestError
from skerry.media import fetch
from skerry.media.sources import MediaPolicy, read_source
from support.web import running_site


@pytest.fixture
def site():
    with running_site() as site:
        yield site


def get(url, allow_private_urls=True):
    return asyncio.run(read_source(url, MediaPolicy(allow_private_urls=allow_private_urls)))


def resolve_as(monkeypatch, answer):
    """No name leaves the process: `answer` gives its addresses."""

    def getaddrinfo(host, port, *_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (ip, port or 0)) for ip in answer(host)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


def test_the_body_arrives_whatever_its_label(site):
    url = site.add("/a%20b?size=2", b"pixels", headers={"Content-Type": "text/html"})
    assert get(url) == get(f" {url.replace('http', 'HTTP').replace('%20', ' ')}\n") == b"pixels"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_loopback_needs_the_flag_and_is_never_connected_to(site, host):
    with pytest.raises(RequestError, match="--allow-private-urls"):
        get(site.add("/a").replace("127.0.0.1", host), allow_private_urls=False)
    assert site.connections == 0


def test_every_redirect_is_checked(site, monkeypatch):
    verdicts = iter([True, False])
    monkeypatch.setattr(fetch, "is_public", lambda _: next(verdicts))
    with running_site() as inner:
        url = site.add("/a", status=302, headers={"Location": inner.add("/b")})
        with pytest.raises(RequestError, match="--allow-private-urls"):
            get(url, allow_private_urls=False)
        assert (site.connections, inner.connections) == (1, 0)


def test_a_name_is_looked_up_once_and_still_sent_as_the_host(site, monkeypatch):
    asked = []
    resolve_as(monkeypatch, lambda host: asked.append(host) or ["127.0.0.1"])
    assert get(site.add("/a", b"pixels").replace("127.0.0.1", "me:p%40ss@photos.test")) == b"pixels"
    assert asked.count("photos.test") == 1
    ((_, headers),) = site.visits
    assert headers["Host"] == f"photos.test:{site.server_port}"
    assert headers["Authorization"] == "Basic bWU6cEBzcw=="


def test_a_name_that_is_not_found(monkeypatch):
    def answer(_):
        raise socket.gaierror

    resolve_as(monkeypatch, answer)
    with pytest.raises(RequestError, match="host was not found"):
        get("http://photos.test/a")


def test_a_proxy_in_the_environment_is_not_used(site, monkeypatch):
    with running_site() as proxy:
        monkeypatch.setenv("http_proxy", proxy.add(""))
        monkeypatch.setenv("no_proxy", "")
        assert get(site.add("/a", b"pixels")) == b"pixels"
        assert proxy.connections == 0


def test_redirects_are_followed_up_to_the_limit(site):
    urls = [site.add("/0", b"pixels")]
    for hop in range(fetch.MAX_REDIRECTS + 1):
        urls.append(site.add(f"/{hop + 1}", status=307, headers={"Location": str(hop)}))
    assert get(urls[-2]) == b"pixels"
    with pytest.raises(RequestError, match="redirects more than 5 times"):
        get(urls[-1])


def test_a_redirect_to_a_file_is_refused(site, tmp_path):
    with pytest.raises(RequestError, match="not http or https"):
        get(site.add("/a", status=302, headers={"Location": tmp_path.as_uri()}))


def test_a_compressed_body_is_inflated(site):
    url = site.add("/a", gzip.compress(b"pixels"), headers={"Content-Encoding": "gzip"})
    assert get(url) == b"pixels"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"", {"Content-Length": 10**12}),
        (itertools.repeat(bytes(65536)), {}),
        (gzip.compress(bytes(1_000_001)), {"Content-Encoding": "gzip"}),
    ],
    ids=["declared", "endless", "compressed"],
)
def test_the_size_limit(site, monkeypatch, body, headers):
    monkeypatch.setattr(fetch, "MAX_DOWNLOAD_BYTES", 1_000_000)
    with pytest.raises(RequestError, match="limit of 1 MB"):
        get(site.add("/a", body, headers=headers))


def test_the_time_limit_covers_a_body_that_drips(site, monkeypatch):
    monkeypatch.setattr(fetch, "MAX_SECONDS", 0.3)
    drip = (time.sleep(0.02) or b"." for _ in itertools.count())
    with pytest.raises(RequestError, match=r"longer than 0\.3 seconds"):
        get(site.add("/a", drip))


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        ({"status": 404}, "status 404"),
        ({"body": b"pix", "headers": {"Content-Length": 6}}, "cut short"),
        ({"body": b"pixels", "headers": {"Content-Encoding": "gzip"}}, "garbled"),
    ],
)
def test_a_failed_download_says_why(site, page, reason):
    with pytest.raises(RequestError, match=reason):
        get(site.add("/a", **page))


def test_a_host_that_does_not_speak_tls(site):
    with pytest.raises(RequestError, match="connecting to its host failed"):
        get(site.add("/a").replace("http", "https"))


@pytest.mark.parametrize(
    "url", ["http://", "http://[::1/a", "http://127.0.0.1:99999/", "http://127.0.0.1/a\r\nB: c"]
)
def test_a_malformed_url(url):
    with pytest.raises(RequestError, match="URL is not valid"):
        get(url, allow_private_urls=False)
