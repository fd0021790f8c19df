"""A site whose only way to the coordinator is a proxy."""

import json
import shutil
from contextlib import ExitStack

import pytest

from tests.deployments.hosts import COORDINATOR
from tests.deployments.labs import Site
from tests.deployments.proxies import LOGIN, firm_certificates, serving
from tests.e2e.harness import summary_of, wait_for, write_sites

TABLE = "data/client_data/proxied.csv"
HTTP, TLS, INSPECTING, SOCKS = 3128, 3129, 3130, 1080


@pytest.fixture(scope="module")
def proxies(lab):
    host = lab.network.host("proxies")
    host.ca, pem = firm_certificates(host.folder, host.address, COORDINATOR)
    with ExitStack() as stack:
        for port, *options in ((HTTP,), (TLS, pem), (INSPECTING, pem, "inspect")):
            stack.enter_context(serving(host, host.address, port, *options))
        user, _, password = LOGIN.partition(":")
        socks = host.start("microsocks", "-i", host.address, "-u", user, "-P", password)
        stack.callback(socks.communicate)
        stack.callback(socks.kill)
        yield host


@pytest.fixture(scope="module")
def site(lab, proxies):
    site = Site("proxied", lab.network.host("behind a firewall"))
    write_sites(site.host.folder / "data", [site.name])
    wall = f"ip daddr {lab.host.address} reject"
    site.host.run(
        "nft", f"table inet wall {{ chain out {{ type filter hook output priority 0; {wall}; }}; }}"
    )
    lab.command("add-site", site.name)
    lab.send_kit(site)
    shutil.unpack_archive(site.host.folder / "proxied.zip", site.host.folder)
    yield site
    site.host.run("fedtab", "site", "stop", site.name)
    lab.command("revoke", site.name)


def problems(site, *variables):
    process = site.host.start("env", *variables, "fedtab", "site", "check", site.name, "--json")
    out, err = process.communicate(timeout=120)
    assert "SECRET" not in out
    assert err == ""
    found = [check["problem"] for check in json.loads(out)["checks"]]
    return [problem for problem in found if problem not in ("", "not checked")]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", ["port closed"]),
        (f"https_proxy=http://{LOGIN}@IP:{HTTP} no_proxy=fc00::/7,[::1]", []),
        (f"https_proxy=http://{LOGIN}@IP:{HTTP} no_proxy=.test", ["port closed"]),
        (f"ALL_PROXY=socks5h://{LOGIN}@IP:{SOCKS}", []),
        (f"ALL_PROXY=socks5h://me:wrong-SECRET@IP:{SOCKS}", ["proxy refused"]),
        (f"https_proxy=me:wrong-SECRET@IP:{HTTP}", ["proxy refused"]),
        (f"https_proxy={LOGIN}@IP:9", ["proxy unreachable"]),
        (f"https_proxy=ftp://{LOGIN}@IP:{HTTP}", ["proxy misspelt"]),
        (f"https_proxy=https://{LOGIN}@IP:{TLS}", ["proxy certificate"]),
        (f"https_proxy=http://{LOGIN}@IP:{INSPECTING}", ["TLS intercepted"]),
    ],
)
def test_check_tells_the_proxy_s_faults_from_the_lab_s(site, proxies, variables, expected):
    assert problems(site, *variables.replace("IP", proxies.address).split()) == expected


def test_a_unit_trains_through_the_proxy_that_was_checked(lab, site, proxies):
    shell = [f"ALL_PROXY=https://{LOGIN}@{proxies.address}:{TLS}", f"SSL_CERT_FILE={proxies.ca}"]
    assert problems(site, *shell) == []
    start = ["fedtab", "site", "start", site.name, "--data", TABLE, "--systemd"]
    unit = site.host.run("env", *shell, *start).stdout
    assert "SECRET" not in unit

    site.host.boot(unit)

    wait_for(lambda: site.name in lab.online(), 120)
    assert list(summary_of(lab.train(f'sites="{site.name}"'))["sites"]) == [site.name]
    assert problems(site, *shell) == []
    assert problems(site) == ["other proxy"]
    assert b"SECRET" not in (site.host.folder / "journal").read_bytes()
