"""Kubeconfig files, credential plugins and service accounts."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import yaml
from kubernetes.config import incluster_config, kube_config
from oauthlib.oauth2 import InvalidGrantError

from tests.cli.command import manifest
from tests.cli.kubeconfig import EXEC_VERSION, TOKEN, config, jwt, oidc, plugin, tokens, trusting
from tests.support.relay import Relay
from tests.support.waiting import eventually


def test_the_flag_outranks_the_variable_which_outranks_the_home_folder(
    fake, start, write, monkeypatch
):
    write(config(fake.url, namespace="home"), ".kube/config")
    start("po").says("in namespace home:")
    monkeypatch.setenv("KUBECONFIG", write(config(fake.url, namespace="variable")))
    start("po").says("in namespace variable:")
    start("po", "--kubeconfig", write(config(fake.url, namespace=7), "a:b")).says("namespace 7:")


def test_among_several_files_the_first_to_set_a_thing_wins(fake, start, write, monkeypatch):
    first = config(fake.url, {"token": "first"}, namespace="first")
    second = config(fake.url, name="b", namespace="second")
    second["users"] += config(fake.url, {"token": "shadowed"})["users"]
    second["contexts"][0]["context"]["user"] = "a"
    paths = [write("", "empty"), "missing", "", write(first, "1"), write(second, "2")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))

    start("po").says("in namespace first:")
    start("po", "--context", "b").says("in namespace second:")
    assert tokens(fake) == {"Bearer first"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(fake, start, write, encoding):
    text = yaml.safe_dump(config(fake.url, namespace="web")).replace("\n", "\r\n")
    start("po", "--kubeconfig", write(text, encoding=encoding)).says("in namespace web:")


@pytest.mark.client
def test_paths_are_relative_to_the_file_that_names_them(real, start, write, monkeypatch):
    whole = config(real.url, {"tokenFile": "token"}, **{"certificate-authority": "ca.crt"})
    users = {"users": whole.pop("users")}
    write(real.token + "\n", "users/token")
    write(Path(real.ca_file).read_text(), "clusters/ca.crt")
    paths = [write(whole, "clusters/config"), write(users, "users/config")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))
    start("po").synced()


@pytest.mark.client
def test_an_untrusted_certificate_is_one_line(real, failure, write):
    assert "certificate verify failed" in failure("po", "--kubeconfig", write(config(real.url)))


def test_a_damaged_certificate_is_one_line(real, failure, write):
    damaged = config(real.url, **{"certificate-authority-data": "AAAA"})
    assert "in the kubeconfig is damaged" in failure("po", "--kubeconfig", write(damaged))


def test_a_field_left_blank_counts_as_absent(fake, start, write):
    start("po", "--kubeconfig", write(config(fake.url, {"token": None}))).synced()
    assert tokens(fake) == {None}


@pytest.mark.client
def test_the_clusters_proxy_is_used(fake, failure, write):
    with Relay(fake.port) as direct, direct.refuse():
        server = f"http://127.0.0.1:{direct.port}"
        failure("po", "--kubeconfig", write(config(server, **{"proxy-url": fake.url})))
    assert [each.path for each in fake.requests] == [f"{server}/api/v1"]


def test_impersonation_is_never_dropped(real, failure, write):
    path = write(trusting(real, {"token": real.token, "as": "jane"}))
    assert 'User "jane" cannot watch' in failure("po", "--kubeconfig", path)


def test_only_the_first_yaml_document_counts(fake, start, write):
    text = yaml.safe_dump(config(fake.url, namespace="web")) + "---\n"
    start("po", "--kubeconfig", write(text)).says("in namespace web:")


def test_json_may_be_indented_with_tabs(fake, start, write):
    text = json.dumps(config(fake.url, namespace="web"), indent="\t")
    start("po", "--kubeconfig", write(text)).says("in namespace web:")


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_only_a_real_true_turns_off_the_check_of_the_certificate(real, start, failure, write):
    def skipping(value):
        return write(config(real.url, {"token": real.token}, **{"insecure-skip-tls-verify": value}))

    start("po", "--kubeconfig", skipping(True)).synced()
    assert "must be true or false" in failure("po", "--kubeconfig", skipping("false"))


def test_compression_can_be_disabled(fake, start, write):
    start("po", "--kubeconfig", write(config(fake.url, **{"disable-compression": True}))).synced()
    assert {each.headers["accept-encoding"] for each in fake.requests} == {"identity"}


def test_a_missing_kubeconfig_is_one_line(failure, monkeypatch, tmp_path):
    assert "no kubeconfig at ~/.kube/config" in failure("po")
    assert failure("po", "--kubeconfig", "nope").endswith("nope: No such file or directory")
    assert failure("po", "--kubeconfig", tmp_path).endswith("Is a directory")
    monkeypatch.setenv("KUBECONFIG", "nope")
    assert failure("po").endswith("KUBECONFIG names no file that exists: nope")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda url: "", "no context is defined"),
        (lambda url: "some text", "is not a kubeconfig"),
        (lambda url: "\0", "is not valid YAML"),
        (lambda url: f"users:\n- name: a\n\ttoken: {TOKEN}", "is not valid YAML: line 3"),
        (lambda url: config(url) | {"current-context": ""}, "pass --context with a"),
        (lambda url: config(url) | {"current-context": "b"}, "no context named 'b'"),
        (lambda url: config(url) | {"clusters": None}, "no cluster named 'a'"),
        (lambda url: config(url) | {"users": []}, "no user named 'a'"),
        (lambda url: config(url) | {"users": {"token": TOKEN}}, "must be a list"),
        (lambda url: config(url) | {"contexts": [{"name": "a"}]}, "names no cluster"),
        (lambda url: config(None), "needs a server"),
        (lambda url: config(url.removeprefix("http://")), "needs a server"),
        (lambda url: config(url, {"tokenFile": "gone"}), "gone: No such file"),
        (lambda url: config(url, {"token": f"{TOKEN}\n{TOKEN}"}), "token holds a line break"),
        (
            lambda url: config(url.replace("http", "https"), **{"certificate-authority": "gone"}),
            "does not exist",
        ),
    ],
)
def test_a_broken_kubeconfig_is_one_line_without_its_secrets(fake, failure, write, change, cause):
    path = write(change(fake.url))
    line = failure("po", "--kubeconfig", path)
    assert cause in line and path in line and TOKEN not in line
    assert not fake.requests


def test_an_unknown_context_is_one_line_that_lists_the_others(fake, failure, write):
    path = write(config(fake.url))
    line = failure("po", "--context", "prod", "--kubeconfig", path)
    assert line == f"resilient-watch: no context named 'prod' in {path}; it has a"


@pytest.mark.client
def test_a_credential_plugin_supplies_the_token(fake, start, write):
    answer = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": TOKEN}}
    user = plugin(f"echo '{json.dumps(answer)}'")
    start("po", "--kubeconfig", write(config(fake.url, user))).synced()
    assert tokens(fake) == {f"Bearer {TOKEN}"}


@pytest.mark.client
@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (plugin("printf 'log in\\nagain' >&2; exit 3"), "process returned 3. log in again"),
        (plugin("echo hello"), "failed to decode"),
        ({"exec": {"apiVersion": EXEC_VERSION, "command": "no-such-plugin"}}, "no-such-plugin"),
    ],
)
def test_a_broken_plugin_is_one_line_and_nothing_is_asked_without_it(
    fake, failure, write, user, cause
):
    line = failure("po", "--kubeconfig", write(config(fake.url, user)))
    assert "the credential plugin failed" in line and cause in line
    assert not fake.requests


def test_a_plugin_that_fails_later_is_reported_and_the_old_token_tried(fake, start, write):
    status = {"token": TOKEN, "expirationTimestamp": "2001-01-01T00:00:00Z"}
    answer = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}
    path = write(json.dumps(answer), "answer")
    command = start("cm", "--kubeconfig", write(config(fake.url, plugin(f"cat {path}")))).synced()
    eventually(lambda: any(each.is_watch for each in fake.requests))
    os.remove(path)
    fake.drop()
    command.says("Cannot renew the credentials: the credential plugin failed")
    fake.apply(manifest("ConfigMap", "a"))
    assert command.rows(1)[0][:2] == ["ADDED", "a"]


def test_an_issuer_that_refuses_a_renewal_ends_it_without_a_traceback(
    fake, start, write, monkeypatch
):
    user = oidc(jwt(4_000_000_000))
    command = start("po", "--kubeconfig", write(config(fake.url, user))).synced()
    refused = mock.Mock(side_effect=InvalidGrantError("the session has ended"))
    monkeypatch.setattr(kube_config.KubeConfigLoader, "_load_authentication", refused)
    with fake.fail(401):
        assert command.wait() == 1
    assert command.err.lines[-1].endswith("(invalid_grant) the session has ended")


def test_a_renewed_token_is_saved_without_undoing_other_edits(fake, start, write, monkeypatch):
    def renew(loader, provider):
        write(config(fake.url, oidc(jwt(1)), namespace="edited"))
        provider["config"].value["id-token"] = jwt(4_000_000_000)

    monkeypatch.setattr(kube_config.KubeConfigLoader, "_refresh_oidc", renew)
    path = write(config(fake.url, oidc(jwt(1))))
    start("po", "--kubeconfig", path).synced()
    saved = yaml.safe_load(Path(path).read_text())
    assert saved == config(fake.url, oidc(jwt(4_000_000_000)), namespace="edited")


def test_a_full_disk_leaves_the_kubeconfig_whole(fake, write):
    original = config(fake.url, {"token": "old"})
    path = Path(write(original))
    program = f"""
import pathlib, resource
from resilient_watch.cli._kubeconfig import Entry, save
resource.setrlimit(resource.RLIMIT_FSIZE, ({path.stat().st_size + 10},) * 2)
save(Entry({original["users"][0]["name"]!r}, {{"token": "new" * 999}}, pathlib.Path("{path}")))
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "File too large" in result.stderr
    assert yaml.safe_load(path.read_text()) == original


@pytest.fixture
def pod(real, monkeypatch, tmp_path):
    """The environment of a pod. Returns the folder for its service account."""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(real.port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    return tmp_path


@pytest.mark.client
def test_in_a_pod_the_service_account_and_its_namespace_are_used(real, namespace, pod, start):
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]}
    (pod / "token").write_text(real.user([rule], namespace))
    (pod / "namespace").write_text(namespace)
    shutil.copy(real.ca_file, pod / "ca.crt")
    real.apply(manifest("ConfigMap", "a", namespace))
    assert start("cm").says(f"in namespace {namespace}:").rows(1)[0][:2] == ["ADDED", "a"]


def test_in_a_pod_a_kubeconfig_leaves_to_the_pod_what_it_does_not_set(real, pod, start, write):
    (pod / "token").write_text(real.token)
    (pod / "namespace").write_text("kube-public")
    shutil.copy(real.ca_file, pod / "ca.crt")
    start("cm", "--kubeconfig", write(trusting(real))).says("in namespace kube-public:")
    write("kind: Config\ncontexts: null", ".kube/config")
    start("cm").says("in namespace kube-public:")


def test_a_pod_without_a_service_account_is_one_line(pod, failure):
    assert f"no service account in {pod}" in failure("po")


def test_a_context_is_never_answered_with_the_pods_own_cluster(pod, failure):
    assert "no kubeconfig at" in failure("po", "--context", "prod")
