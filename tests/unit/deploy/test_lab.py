"""A lab's folder and its kits: what they hold, and what is refused."""

import tomllib
import zipfile

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.x509.verification import PolicyBuilder, Store
from hypothesis import given
from hypothesis import strategies as st

from deploy.config import pki
from deploy.config.address import parse_address, parse_listen
from deploy.config.bundle import installed_app, unpack
from deploy.config.kit import Kit, SiteLaunch
from deploy.config.lab_folder import certificate_warning
from deploy.config.proxy import Proxy
from deploy.lab import coordinator, membership
from deploy.services import gateway
from deploy.site import approval, kit_zip, lifecycle
from fedtab.errors import FedtabError, UsageError
from fedtab.protocol.bundle import code_digest
from fedtab.training.design import load_study

ODD = 'St. "Mary\'s" $HOME'


@pytest.fixture
def lab(tmp_path):
    return membership.init(tmp_path / "lab", "fl.example.org", ["a", ODD], ["192.0.2.7"], "")


@pytest.fixture
def kit(lab, tmp_path):
    return kit_zip.open_kit(lab.kit_zip("a").rename(tmp_path / "a.zip"))


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {m.filename.partition("/")[2]: archive.read(m) for m in archive.infolist()}


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("FL.Example.org.", "fl.example.org:9092"),
        ("192.0.2.7:443", "192.0.2.7:443"),
        ("2001:DB8::1", "[2001:db8::1]:9092"),
        ("[::1]:80", "[::1]:80"),
        ("zürich.example", "xn--zrich-kva.example:9092"),
    ],
)
def test_addresses_are_normalised(text, address):
    assert str(parse_address(text)) == address


@pytest.mark.parametrize(
    "text",
    ["", ":80", "a:0", "a:65536", "https://a", "a b", "a;", "$a", "0.0.0.0", "1.2.3", "::1%a;b"],
)
def test_other_addresses_are_refused(text):
    with pytest.raises(UsageError):
        parse_address(text)


@given(st.text(":[]%.;$ \n{}0129af", max_size=12))
def test_no_listen_address_can_alter_the_gateway_s_config(text):
    try:
        listen = parse_listen(text)
    except UsageError:
        return
    assert set(str(listen)) <= set("0123456789abcdef.:[]")


def test_the_certificate_holds_names_and_addresses_and_comes_from_the_kit_s_ca(lab):
    ca = x509.load_pem_x509_certificate(members(lab.kit_zip("a"))["ca.crt"])
    membership.renew(lab, ["second.example.org"], 100)

    served = x509.load_pem_x509_certificate(lab.gateway_identity.read_bytes())
    names = served.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    assert {"fl.example.org", "192.0.2.7", "second.example.org"} < {str(n.value) for n in names}
    for name in names:
        assert PolicyBuilder().store(Store([ca])).build_server_verifier(name).verify(served, [])
    assert lab.settings().aliases == ("192.0.2.7", "second.example.org")


def test_a_kit_holds_one_secret_which_is_its_own(lab):
    keys = []
    for name in lab.sites():
        contents = members(lab.kit_zip(name))
        assert len(contents) == 6
        assert [file for file in contents if b"PRIVATE KEY" in contents[file]] == ["site.key"]
        assert tomllib.loads(contents["site.toml"].decode())["name"] == name
        assert tomllib.loads(contents["policy.toml"].decode())["code"] == "approved"
        keys.append(contents["site.key"])
    assert keys[0] != keys[1]


def test_secrets_are_private(lab, kit):
    def is_secret(path):
        return path.is_file() and b"PRIVATE KEY" in path.read_bytes()

    secrets = [*filter(is_secret, lab.folder.rglob("*")), kit.key]
    assert len(secrets) == 5
    assert {path.stat().st_mode & 0o777 for path in secrets} == {0o600}
    with zipfile.ZipFile(lab.kit_zip(ODD)) as archive:
        assert archive.getinfo(f"{ODD}/site.key").external_attr >> 16 & 0o777 == 0o600
    kit.key.chmod(0o644)
    assert kit_zip.open_kit(kit.folder).key.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("names", [["a", "A"], ["../a"], ["a\nb"], ["-a"], [".a"], ["x" * 201]])
def test_bad_site_names_leave_nothing_behind(tmp_path, names):
    with pytest.raises(UsageError):
        membership.init(tmp_path / "lab", "host", names, [], "")
    assert list(tmp_path.iterdir()) == []


def test_init_never_replaces_a_lab_or_takes_a_reserved_name(lab, tmp_path):
    ca = lab.ca_key.read_bytes()
    for folder in (lab.folder, tmp_path / "local-deployment", tmp_path / "default"):
        with pytest.raises(UsageError):
            membership.init(folder, "host", [], [], "")
    assert lab.ca_key.read_bytes() == ca


def test_a_site_with_its_own_key_gets_a_kit_without_one(lab, tmp_path):
    own = Kit(tmp_path / "own")
    fingerprint = lifecycle.make_key(own)
    key = own.key.read_bytes()
    path = membership.add_site(lab, "own", own.public_key)

    assert "site.key" not in members(path)
    assert pki.fingerprint((lab.roster / "own.pub").read_bytes()) == fingerprint
    assert kit_zip.open_kit(path.rename(tmp_path / "own.zip")).key.read_bytes() == key
    with pytest.raises(UsageError, match="has a key already"):
        lifecycle.make_key(own)


def test_keys_that_can_t_be_admitted(lab, tmp_path):
    other = ed25519.Ed25519PrivateKey.generate().public_key()
    openssh = (serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    revoked = (lab.roster / "a.pub").read_bytes()
    membership.revoke(lab, "a")
    for content, reason in (
        (pki.make_site_key().private, "is a private key"),
        (other.public_bytes(*openssh), "not an ECDSA public key"),
        (b"\xff", "not an ECDSA public key"),
        ((lab.roster / f"{ODD}.pub").read_bytes(), "has this key already"),
        (revoked.strip() + b" with a comment", "was revoked"),
    ):
        (tmp_path / "sent").write_bytes(content)
        with pytest.raises(UsageError, match=reason):
            membership.add_site(lab, "new", tmp_path / "sent")
    assert lab.sites() == [ODD]
    assert not lab.kit_zip("a").exists()


@pytest.mark.parametrize(("days", "said"), [(40, None), (10, "expires on"), (0, "expired on")])
def test_the_warning_comes_a_month_ahead(lab, days, said):
    membership.renew(lab, [], days)
    warning = certificate_warning(lab)
    assert said in warning if said else warning is None


@pytest.mark.parametrize("name", ["lab/lab.toml", "a/site.toml", "a/policy.toml"])
def test_files_of_a_later_format_are_refused(lab, kit, tmp_path, name):
    path = tmp_path / name
    path.write_text(path.read_text().replace("format-version = 1", "format-version = 2"))
    with pytest.raises(UsageError, match="newer fedtab"):
        membership.open_lab(lab.folder)
        kit_zip.open_kit(kit.folder).policy()


def test_opening_the_zip_again_keeps_the_site_s_policy_and_its_comments(kit, tmp_path):
    policy = kit.folder / "policy.toml"
    policy.write_text(policy.read_text().replace("min-count = 5", "min-count = 11 # by law"))
    assert kit.approve("0" * 64)
    assert not kit.approve("0" * 64)

    again = kit_zip.open_kit(tmp_path / "a.zip").policy()
    assert (again.min_count, again.approved) == (11, ("0" * 64,))
    assert "# by law" in policy.read_text()


def test_a_zip_can_bring_nothing_but_a_kit_s_files(lab, tmp_path):
    path = lab.kit_zip("a")
    with zipfile.ZipFile(path, "a") as archive:
        for name in ("../outside", "a/state/audit.jsonl", "a/launch.toml", "a/.env"):
            archive.writestr(name, "planted")
    kit_zip.open_kit(path)
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and p.read_bytes() == b"planted"]


def test_what_is_not_a_kit(lab, tmp_path):
    (tmp_path / "cut.zip").write_bytes(lab.kit_zip("a").read_bytes()[:500])
    for path in (tmp_path / "cut.zip", tmp_path / "absent.zip", lab.folder):
        with pytest.raises(UsageError, match="is not a kit"):
            kit_zip.open_kit(path)


def test_a_site_approves_what_it_installed_and_what_its_operator_has_read(kit):
    lifecycle.prepare(kit, SiteLaunch("table.csv"), Proxy())
    assert kit.policy().approved == (code_digest(installed_app()),)
    with pytest.raises(UsageError, match="refused no code"):
        approval.last_refused(kit)

    submitted = installed_app() | {"mine.py": b""}
    digest = code_digest(submitted)
    unpack(submitted, kit.refused / digest)
    assert approval.last_refused(kit) == approval.checked_digest(digest.upper()) == digest
    (kit.refused / digest / "mine.py").write_text("harmless = True")
    with pytest.raises(UsageError, match="have changed"):
        approval.last_refused(kit)
    with pytest.raises(UsageError, match="64 characters"):
        approval.checked_digest(digest[:12])


def test_a_missing_nginx_is_named_with_both_ways_out(lab, monkeypatch):
    monkeypatch.setattr(gateway.shutil, "which", lambda *_, **__: None)
    with pytest.raises(FedtabError, match=r"apt-get install nginx.*--compose"):
        coordinator.up(lab, coordinator.launch_for(lab, None, None, False))


def test_all_mistakes_in_a_policy_are_told_at_once_with_a_guess(kit):
    (kit.folder / "policy.toml").write_text('min-cuont = 9\nmin-rows = "9"\ncode = 2026-01-31\n')
    with pytest.raises(UsageError) as refusal:
        kit.policy()
    assert str(refusal.value).splitlines() == [
        """can't read policy.toml: it has no key "min-cuont". Did you mean min-count?""",
        'min-rows must be a whole number, at least 1, but is "9".',
        'code must be "approved" or "any", but is 2026-01-31.',
    ]


def test_a_new_policy_file_explains_its_rules(kit):
    text = (kit.folder / "policy.toml").read_text()
    assert all(f"# {key}: " in text for key in ("code", "min-count", "min-rows"))


def test_kits_made_with_a_study_carry_it_and_pin_it(tmp_path):
    (study := tmp_path / "s.toml").write_text('label = "y"  # agreed')
    lab = membership.init(tmp_path / "lab", "fl.example.org", ["a"], [], "", study)
    for path in (lab.kit_zip("a"), membership.add_site(lab, "b")):
        kit = kit_zip.open_kit(path)
        assert kit.study.read_text() == lab.usual_study().read_text() == study.read_text()
        assert kit.policy().study == load_study(study).digest

    study.write_text('lable = "y"')
    with pytest.raises(UsageError, match="line 1"):
        membership.init(tmp_path / "other", "fl.example.org", ["a"], [], "", study)
    assert not (tmp_path / "other").exists()
