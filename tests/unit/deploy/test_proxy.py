import os
import socket
import threading
from urllib.parse import quote

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deploy.cli import site_commands as site
from deploy.config.address import Address
from deploy.config.proxy import Proxy, proxy_for
from deploy.lab import membership
from deploy.site import kit_zip
from fedtab.errors import UsageError

LAB = Address("fl.example.org", 9092)


def chosen(address=LAB, **variables):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            patch.delenv(name)
        for name, value in variables.items():
            patch.setenv(name, value)
        return proxy_for(address)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, Proxy()),
        ({"http_proxy": "http://a:1"}, Proxy()),
        ({"https_proxy": "a:3128"}, Proxy("http", "a", 3128)),
        ({"HTTPS_PROXY": " HTTP://A/ "}, Proxy("http", "a", 80)),
        ({"ALL_PROXY": "socks5h://[fc00::1]"}, Proxy("socks5h", "fc00::1", 1080)),
        ({"https_proxy": "a:1", "HTTPS_PROXY": "b:2", "all_proxy": "c:3"}, Proxy("http", "a", 1)),
        ({"https_proxy": "", "HTTPS_PROXY": "b:2"}, Proxy()),
    ],
)
def test_the_variables_that_count(variables, expected):
    assert chosen(**variables) == expected


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.9.1", "::1", "localhost"])
def test_loopback_has_no_proxy_however_bad_the_settings(host):
    assert not chosen(Address(host, 1), https_proxy="ftp://:@", no_proxy="fc00::/7,[::1]")


@pytest.mark.parametrize(
    ("host", "entry", "exempt"),
    [
        *((LAB.host, e, True) for e in ("*", "example.org", ".EXAMPLE.org", "*.example.org")),
        *((LAB.host, e, True) for e in ("a, fl.example.org:9092", "https://fl.example.org/")),
        *((LAB.host, e, False) for e in ("", "ample.org", "example.org:1", "fc00::/7", "[::1]")),
        *(("10.1.2.3", e, True) for e in ("10.0.0.0/8", "10.1.2.9/24", "a 10.1.2.3:9092")),
        *(("10.1.2.3", e, False) for e in ("10.2.0.0/16", "::/0", "10.1.2.3/99", "<local>")),
        *(("fd00::1", e, True) for e in ("fc00::/7", "[fc00::]/7", "[fd00::1]:9092", "FD00:0::1")),
        *(("fd00::1", e, False) for e in ("fe80::/10", "[fd00::1]:1", "0.0.0.0/0")),
    ],
)
def test_no_proxy_takes_names_addresses_and_ranges(host, entry, exempt):
    assert bool(chosen(Address(host, 9092), https_proxy="a:1", no_proxy=entry)) != exempt


@given(st.text("aé1#/?@:[] $\\'\"", min_size=1))
def test_a_password_works_as_typed_or_escaped_and_is_never_shown(password):
    for written in (password, quote(password, safe="")):
        proxy = chosen(https_proxy=f"http://me:{written}@a:1")
        assert proxy == Proxy("http", "a", 1, "me", password)
        assert (str(proxy), repr(proxy)) == ("http://a:1", "Proxy(scheme='http', host='a', port=1)")


@pytest.mark.parametrize(
    "url", ["socks4://me:SECRET@a", "http://me:SECRET#a:1", "me:SECRET@a:99999", "me:SECRET\n@a"]
)
def test_a_misspelt_proxy_is_named_by_its_variable_alone(url):
    with pytest.raises(UsageError, match="ALL_PROXY, is not a proxy's address") as refusal:
        chosen(ALL_PROXY=url)
    assert "SECRET" not in str(refusal.value)


@pytest.mark.parametrize(
    ("answer", "error"), [(b"", httpx.ReadTimeout), (b"HTTP/1.1 400", httpx.ProxyError)]
)
def test_a_socks_proxy_that_is_silent_or_is_none(monkeypatch, answer, error):
    monkeypatch.setattr("deploy.config.proxy._SOCKS_SECONDS", 0.5 if not answer else 30)
    with socket.create_server(("127.0.0.1", 0)) as server:
        held = []

        def serve():
            held.append(server.accept()[0])
            held[0].sendall(answer)

        threading.Thread(target=serve).start()
        with pytest.raises(error):
            Proxy("socks5h", *server.getsockname()).client().get("https://localhost:1")
        held[0].close()


def test_a_unit_holds_no_password_and_its_service_gets_the_proxy(tmp_path, monkeypatch, capsys):
    lab = membership.init(tmp_path / "lab", LAB.host, ["a"], [], "")
    (table := tmp_path / "table.csv").touch()
    monkeypatch.setenv("https_proxy", "https://me:SECRET@proxy.example.org")
    monkeypatch.setenv("no_proxy", "other")
    monkeypatch.setenv("SSL_CERT_FILE", str(lab.ca_certificate))

    site.start(lab.kit_zip("a"), table, systemd=True)

    assert "SECRET" not in capsys.readouterr().out
    monkeypatch.undo()
    kit = kit_zip.open_kit(lab.kit_zip("a"))
    assert kit.proxy().password == "SECRET"
    assert lab.ca_certificate.read_text().strip() in kit.proxy().certificates
    holders = [path for path in kit.folder.iterdir() if b"SECRET" in path.read_bytes()]
    assert [path.stat().st_mode & 0o777 for path in holders] == [0o600]
