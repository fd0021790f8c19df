"""A coordinator and three sites, each in a network namespace of its own."""

import json
import re
import shutil
import subprocess
import zipfile

import h5py

import fedtab
from tests.deployments.labs import GATEWAY, LAB, TABLE
from tests.e2e.harness import BIN, history_of, summary_of, wait_for

CURL_CANNOT_CONNECT = 7


def status_code(site, path, *options):
    command = ["curl", "-s", "--path-as-is", "--cacert", site.kit / "ca.crt", *options]
    answer = site.host.run(*command, "-w", "\n%{http_code}", f"https://{GATEWAY}{path}")
    return int(answer.stdout.split()[-1]), answer.stdout


def test_three_sites_train_and_each_keeps_the_model_and_a_log(lab):
    run = lab.train()

    summary = summary_of(run)
    assert summary["status"] == "completed"
    assert set(summary["sites"]) == {site.name for site in lab.sites}
    assert [line["sites"] for line in history_of(run)] == ["3", "3"]
    for site in lab.sites:
        audit = site.audit(summary["run_id"])
        assert [entry["asked"] for entry in audit] == ["query.profile", *["train"] * 3, "evaluate"]
        assert all(entry["sent"] and entry["code"] == summary["code_digest"] for entry in audit)
        assert weights_in(site.kit / "state" / "models" / summary["run_id"]) == weights_in(run)


def weights_in(folder):
    found = {}
    with zipfile.ZipFile(folder / "model.keras") as model, model.open("model.weights.h5") as file:
        h5py.File(file).visititems(
            lambda name, item: found.update(
                {name: item[()].tobytes()} if hasattr(item, "shape") else {}
            )
        )
    assert found
    return list(found.values())


def test_only_the_gateway_listens_beyond_loopback(lab):
    def listening(host):
        return {line.split()[3] for line in host.run("ss", "-Hltn").stdout.splitlines()}

    assert [listening(site.host) for site in lab.sites] == [set()] * 3
    assert listening(lab.host) - {"[::]:9092"} == {"0.0.0.0:9092", lab.status()["address"]}


def test_a_site_can_neither_submit_a_run_nor_register_a_node(lab):
    site, before = lab.sites[0], lab.status()["sites"]
    home = site.host.folder / ".flwr"
    home.mkdir(exist_ok=True)
    ca = json.dumps(str(site.kit / "ca.crt"))
    (home / "config.toml").write_text(
        f'[superlink.theirs]\naddress = "{GATEWAY}"\nroot-certificates = {ca}\n'
    )
    public_key = site.host.run("fedtab", "site", "keygen", "intruder").stdout.strip()

    assert "Fleet routes only" in site.host.run("fedtab", "run", "--on", "theirs", status=1).stderr
    register = site.host.start("flwr", "supernode", "register", public_key, "theirs")
    register.communicate(timeout=60)
    assert register.returncode != 0
    assert lab.status()["sites"] == before
    port = lab.status()["address"].partition(":")[2]
    site.host.run("curl", "-s", f"https://{lab.host.address}:{port}/", status=CURL_CANNOT_CONNECT)


def test_the_gateway_refuses_every_route_of_the_superlink_but_fleet_s(lab):
    own = f"https://{lab.status()['address']}/openapi.json"
    routes = json.loads(lab.host.run("curl", "-s", "--cacert", lab.folder / "ca.crt", own).stdout)
    hidden = [path for path in routes["paths"] if not path.startswith("/v1/fleet/")]
    assert {"/v1/control/start-run", "/v1/runtime/acquire-task"} <= set(hidden)
    spellings = [
        "/v1/fleet/../control/start-run",
        "/v1/fleet/%2e%2e/runtime/acquire-task",
        "/v1/fleet/..%2fcontrol%2fstart-run",
        "/v1/fleet/get-run%0a",
        "//v1/control/start-run",
    ]
    for path in [*hidden, "/docs", "/openapi.json", *spellings]:
        code, text = status_code(lab.sites[0], path, "--globoff", "-X", "POST")
        assert (code, "Fleet routes only" in text) == (404, True), path


def test_fleet_routes_need_a_signature_and_take_no_huge_bodies(lab):
    site = lab.sites[0]
    post = ["-H", "Content-Type: application/protobuf", "--data-binary"]
    (site.host.folder / "big").write_bytes(bytes(5 * 2**20))

    assert status_code(site, "/v1/fleet/pull-messages", *post, "")[0] == 401
    assert status_code(site, "/v1/fleet/pull-messages", *post, "@big")[0] == 413


def test_a_key_that_the_lab_doesn_t_know_can_neither_join_nor_register_itself(lab):
    site = lab.sites[0]
    site.host.run("fedtab", "site", "keygen", "stranger")
    for name in ("site.toml", "policy.toml", "ca.crt"):
        shutil.copy(site.kit / name, site.host.folder / "stranger")

    refused = site.host.run("fedtab", "site", "start", "stranger", "--data", TABLE, status=1)
    assert "key unknown or revoked" in refused.stderr
    # Flower's own SuperNode makes no check first. Without a key, it tries to register one.
    stock = ["flower-supernode", "--superlink", GATEWAY, "--isolation", "process"]
    stock += ["--root-certificates", "stranger/ca.crt"]
    for key, reason in (
        (["--auth-supernode-private-key", "stranger/site.key"], "Failed to activate"),
        ([], "authentication is enabled"),
    ):
        node = site.host.start(*stock, *key, stderr=subprocess.STDOUT)
        assert reason in node.communicate(timeout=120)[0]
    assert len(lab.status()["sites"]) == 3


def test_changed_code_is_refused_unimported_until_each_site_approves_it(lab):
    app = lab.host.folder / "clientapp" / "app.py"
    original = app.read_text()
    app.write_text(f"{original}\nopen('imported', 'w').close()\n")

    def imported():
        return [(site.kit / "state" / "imported").exists() for site in lab.sites]

    try:
        refusal = lab.refusal()
        digest = re.search("[0-9a-f]{64}", refusal)[0]
        assert all(json.dumps(site.name, ensure_ascii=False) in refusal for site in lab.sites)
        assert imported() == [False, False, False]
        first, second, _ = lab.sites
        assert digest in first.audit()[-1]["error"]
        shown = first.kit / "state" / "refused" / digest / "clientapp" / "app.py"
        assert shown.read_text() == app.read_text()

        first.host.run("fedtab", "site", "approve", first.name, digest)
        assert digest in second.host.run("fedtab", "site", "approve", f"{second.name}.zip").stderr
        summary = summary_of(lab.train("min-sites=2"))
    finally:
        app.write_text(original)
    assert set(summary["sites"]) >= {first.name, second.name}
    assert summary["code_digest"] == digest
    assert imported() == [True, True, False]


def test_a_site_s_policy_holds_at_once_and_no_run_config_overrides_it(lab):
    policy = lab.sites[0].kit / "policy.toml"
    original = policy.read_text()
    policy.write_text(original.replace("min-rows = 10", "min-rows = 1000"))
    try:
        assert re.search(r'"basel".*min-rows', lab.refusal())
        assert "no key" in lab.host.finish(lab.begin_run("min-rows=1")[0], status=2).stderr
    finally:
        policy.write_text(original)


def test_a_site_pins_a_study_and_keeps_it_with_its_model(lab):
    site, study = lab.sites[0], 'columns.c.kind = "ignore"\ncolumns.a.missing = [-9]\n'
    original = (site.kit / "policy.toml").read_text()
    for host in (site.host, lab.host):
        (host.folder / "s.toml").write_text(study)
    (site.kit / "mapping.toml").write_text('withhold = ["c"]')
    try:
        site.host.run("fedtab", "site", "pin", site.name, "s.toml")
        assert "study = " in site.host.run("fedtab", "site", "check", site.name).stdout
        assert re.search(r'"basel".*pins the study', lab.refusal())
        run_id = summary_of(lab.train('study="s.toml"'))["run_id"]
    finally:
        (site.kit / "policy.toml").write_text(original)
        (site.kit / "mapping.toml").unlink()
    assert '"c"' not in json.dumps(site.audit(run_id))
    assert fedtab.load(site.kit / "state" / "models" / run_id).reader.study.text == study


def test_status_warns_of_expiry_and_a_running_gateway_takes_up_the_renewal(lab):
    def served():
        site = lab.sites[0]
        command = ["curl", "-s", "--cacert", site.kit / "ca.crt", "-w", "%{certs}"]
        answer = site.host.run(*command, f"https://{GATEWAY}/version").stdout
        return re.search("-----BEGIN CERT.*?END CERTIFICATE-----", answer, re.DOTALL)[0]

    first, superlink = served(), lab.status()["superlink_pid"]
    assert lab.status()["warnings"] == []
    lab.command("renew", "--days", "3")
    assert "fedtab lab renew" in lab.host.run("fedtab", "status", "--on", LAB).stderr

    lab.command("renew")
    wait_for(lambda: served() in (lab.folder / "tls" / "gateway.pem").read_text())
    assert served() != first
    status = lab.status()
    assert (status["warnings"], status["superlink_pid"]) == ([], superlink)
    assert all(site["online"] for site in status["sites"])


def test_old_kits_join_after_a_renewal_and_a_power_cut(lab):
    site, address = lab.sites[0], lab.status()["address"]
    odd = lab.host.folder / 'bin\'s "$1"' / "fedtab"
    odd.parent.mkdir()
    odd.symlink_to(BIN / "fedtab")
    lab_unit = lab.host.run(odd, "lab", "up", LAB, "--systemd").stdout
    site_unit = site.host.run("fedtab", "site", "start", site.name, "--systemd").stdout
    lab.command("renew")

    lab.host.lose_power()
    site.host.lose_power()
    assert not lab.status()["up"]
    site.host.boot(site_unit)
    lab.host.boot(lab_unit)

    lab.wait_for_all()
    assert lab.status()["address"] == address
    assert [line["sites"] for line in history_of(lab.train())] == ["3", "3"]


def test_a_revoked_site_is_out_at_once_and_returns_only_with_a_new_kit(lab):
    site = lab.sites[1]
    lab.command("revoke", site.name)

    assert site.name not in [known["name"] for known in lab.status()["sites"]]
    asked_before = len(site.audit())
    assert site.name not in summary_of(lab.train())["sites"]
    assert len(site.audit()) == asked_before
    site.host.run("fedtab", "site", "stop", site.name)
    assert site.host.processes() == []
    assert "key unknown or revoked" in site.host.finish(site.begin_to_start(), status=1).stderr

    lab.command("add-site", site.name)
    lab.send_kit(site)
    assert "holds another kit" in site.host.finish(site.begin_to_start(), status=2).stderr
    site.kit.rename(site.host.folder / "old kit")
    site.host.finish(site.begin_to_start())
    assert site.name in lab.online()
