import pytest

from skerry.media.addresses import is_public

NOT_PUBLIC_IPV4 = [
    *("127.0.0.1", "127.9.9.9", "0.0.0.0", "0.1.2.3", "10.0.0.1", "172.16.0.1", "192.168.1.1"),
    *("169.254.1.1", "100.64.0.1", "192.0.0.100", "198.18.0.1", "203.0.113.1", "224.0.0.1"),
    *("239.1.1.1", "240.0.0.1", "255.255.255.255"),
]


def spellings(ipv4):
    a, b, c, d = map(int, ipv4.split("."))
    return [ipv4, f"::ffff:{ipv4}", f"64:ff9b::{ipv4}", f"2002:{a:02x}{b:02x}:{c:02x}{d:02x}::1"]


@pytest.mark.parametrize("ipv4", NOT_PUBLIC_IPV4)
def test_an_inner_ipv4_address_is_refused_however_it_is_carried(ipv4):
    assert [address for address in spellings(ipv4) if is_public(address)] == []


@pytest.mark.parametrize(
    "address",
    [
        *("::", "::1", "::127.0.0.1", "::ffff:0:10.0.0.1", "fe80::1", "fe80::1%eth0", "fec0::1"),
        *("fc00::1", "fd12::1", "ff02::1", "ff0e::1", "2001:db8::1", "2001::1", "64:ff9b:1::1"),
    ],
)
def test_an_inner_ipv6_address_is_refused(address):
    assert not is_public(address)


@pytest.mark.parametrize("address", [*spellings("93.184.216.34"), "172.32.0.1", "2a00:1450::1"])
def test_a_public_address_is_allowed(address):
    assert is_public(address)
