"""Which of a user's credentials the command sends, and when it renews them."""

import base64
import json
import os
import threading
from datetime import datetime, timedelta, timezone
from pathlib import Path
from wsgiref.simple_server import make_server

import pytest
import trustme
import yaml

from tests.cli.command import manifest
from tests.cli.kubeconfig import TOKEN, config, credential, jwt, oidc, plugin, tokens, trusting
from tests.cli.proxy import behind_tls
from tests.support.relay import Relay
from tests.support.waiting import eventually

ANSWER = json.dumps(credential(token="plugin"))


def certificate(real, seconds=3600):
    """A client certificate of an administrator, its key, and when it expires."""
    end = datetime.now(timezone.utc).replace(microsecond=0) + timedelta(seconds=seconds)
    issued = real.client_ca.issue_cert(
        "jane", common_name="jane", organization_name="system:masters", not_after=end
    )
    return issued.cert_chain_pems[0].bytes().decode(), issued.private_key_pem.bytes().decode(), end


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({"token": "stale", "tokenFile": "token"}, "Bearer file"),
        ({"token": "inline", "tokenFile": "gone"}, "Bearer inline"),
        ({"token": "", "tokenFile": "token"}, "Bearer file"),
        ({"token": "inline", **plugin(f"echo '{ANSWER}'")}, "Bearer inline"),
        ({"token": "inline", "auth-provider": {"name": "oidc"}}, "Bearer inline"),
        ({"username": "jo", "password": 12, **plugin(f"echo '{ANSWER}'")}, "Basic am86MTI="),
        ({"client-certificate-data": "AAAA", **plugin(f"echo '{ANSWER}'")}, None),
    ],
)
def test_credentials_outrank_one_another_as_in_kubectl(fake, start, write, user, header):
    write("file\n", "token")
    start("po", "--kubeconfig", write(config(fake.url, user))).synced()
    assert tokens(fake) == {header}


@pytest.mark.client
def test_a_token_file_is_read_again_after_a_401(fake, start, write):
    path = write(config(fake.url, {"tokenFile": write("old", "token")}))
    start("po", "--kubeconfig", path).synced()
    write("new", "token")
    with fake.fail(401):
        eventually(lambda: "Bearer new" in tokens(fake))


@pytest.mark.client
def test_the_users_paths_are_relative_to_the_users_file(real, start, write, monkeypatch):
    def run(user):
        document = trusting(real, user)
        users = write({"users": document.pop("users")}, "users/config")
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join([write(document), users]))
        start("po").synced()

    answer = json.dumps(credential(token=real.token))
    os.chmod(write(f"#!/bin/sh\necho '{answer}'", "users/login"), 0o700)
    run(plugin("", command="./login"))
    for name, text in zip(("crt", "key"), certificate(real), strict=False):
        write(text, f"users/{name}")
    run({"client-certificate": "crt", "client-key": "key"})


@pytest.mark.client
@pytest.mark.parametrize("announced", [True, False])
def test_a_plugins_certificate_is_replaced_when_it_expires(
    real, namespace, start, write, announced
):
    def issue(seconds):
        pem, key, end = certificate(real, seconds)
        expiry = {"expirationTimestamp": end.isoformat()} if announced else {}
        write(json.dumps(credential(clientCertificateData=pem, clientKeyData=key, **expiry)), "new")
        return end

    answer, calls = write("", "new"), Path(write("", "calls"))
    user = plugin(f"cat {answer}; echo >> {calls}")
    with Relay(real.port) as relay:
        path = write(trusting(real, user, server=f"https://127.0.0.1:{relay.port}"))
        end = issue(3)
        command = start("cm", "-n", namespace, "--kubeconfig", path).synced()
        issue(3600)
        eventually(lambda: datetime.now(timezone.utc) > end + timedelta(seconds=1))
        relay.reset()
        real.apply(manifest("ConfigMap", "a", namespace))
        assert command.rows(1)[0][:2] == ["ADDED", "a"]
    assert calls.read_text() == "\n\n"


def test_a_plugin_runs_as_under_kubectl(real, start, write, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(write(json.dumps(credential(token=real.token)), "here/answer")).parent)
    user = plugin(
        'echo "$KUBERNETES_EXEC_INFO" > "$OUT"; cat answer',
        env=[{"name": "OUT", "value": "info"}],
        provideClusterInfo=True,
        interactiveMode="Never",
    )
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    start("po", "--kubeconfig", write(trusting(real, user, extensions=[extension]))).synced()
    ca = base64.b64encode(Path(real.ca_file).read_bytes()).decode()
    assert json.loads(Path("info").read_text())["spec"] == {
        "interactive": False,
        "cluster": {
            "server": real.url,
            "certificate-authority-data": ca,
            "config": {"audience": "a"},
        },
    }


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin("", command="no-such-plugin", installHint="Get it\nthere."), "Get it there."),
        (plugin("", interactiveMode="Always"), "standard input is not a terminal"),
        (plugin(f"echo '{ANSWER}'", apiVersion="other/v1"), "not in other/v1"),
        (
            plugin(f"echo '{json.dumps(credential(clientKeyData=TOKEN))}'"),
            "certificate and its key",
        ),
        (plugin(f"echo '{json.dumps(credential())}'"), "must give a token"),
        ({"auth-provider": {"name": "azure"}}, "'azure' gave no token"),
        ({"tokenFile": os.devnull}, "is empty"),
        ({"client-key-data": "A"}, "client-key-data is not valid base64"),
        ({"as": "jane", "as-groups": "ops"}, "must be a list"),
    ],
)
def test_an_unusable_user_is_one_line_and_never_becomes_anonymous(
    fake, failure, write, monkeypatch, user, cause
):
    monkeypatch.setattr(os, "isatty", lambda _: False)
    line = failure("po", "--kubeconfig", write(config(fake.url, user)))
    assert cause in line and TOKEN not in line
    assert not fake.requests


@pytest.mark.client
def test_every_group_and_extra_is_impersonated(real, namespace, start, failure, write):
    rbac = "rbac.authorization.k8s.io"
    rule = {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}
    real.apply(manifest("Role", "ops", namespace, f"{rbac}/v1", rules=[rule]))
    role = {"apiGroup": rbac, "kind": "Role", "name": "ops"}
    group = {"apiGroup": rbac, "kind": "Group", "name": "öps"}
    real.apply(
        manifest("RoleBinding", "a", namespace, f"{rbac}/v1", roleRef=role, subjects=[group])
    )
    user = {"token": real.token, "as": "jane", "as-groups": ["dev", "öps", "qa"]}
    path = write(trusting(real, user))
    eventually(lambda: "Watching " in start("po", "-n", namespace, "--kubeconfig", path).settled())

    may = {"apiGroups": [""], "resources": ["users"], "verbs": ["impersonate"]}
    user = {"token": real.user([may]), "as": "jane", "as-user-extra": {"acme.io/team": ["a"]}}
    assert "userextras/acme.io/team" in failure("po", "--kubeconfig", write(trusting(real, user)))


@pytest.mark.client
def test_an_oidc_token_is_renewed_only_by_an_issuer_that_is_trusted(
    fake, start, failure, write, monkeypatch
):
    def issuer(environ, start_response):
        asked.append(environ["PATH_INFO"])
        start_response("200 OK", [("Content-Type", "application/json")])
        issued = {"id_token": jwt(4_000_000_000), "refresh_token": "next", "access_token": "-"}
        return [json.dumps({"token_endpoint": f"{url}/token", **issued}).encode()]

    asked, ca = [], trustme.CA()
    with make_server("127.0.0.1", 0, issuer) as server, behind_tls(server.server_port, ca) as port:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url, user = f"https://127.0.0.1:{port}", oidc(jwt(1))
        settings = user["auth-provider"]["config"]
        settings |= {"idp-issuer-url": url, "refresh-token": "first"}
        settings |= {"client-id": "id", "client-secret": "secret"}
        path = write(config(fake.url, user))
        assert "certificate verify failed" in failure("po", "--kubeconfig", path)
        assert not asked
        monkeypatch.setenv("SSL_CERT_FILE", write(ca.cert_pem.bytes().decode(), "roots"))
        start("po", "--kubeconfig", path).synced()
        server.shutdown()
    assert tokens(fake) == {f"Bearer {jwt(4_000_000_000)}"}
    settings |= {"id-token": jwt(4_000_000_000), "refresh-token": "next"}
    assert yaml.safe_load(Path(path).read_text()) == config(fake.url, user)
