"""Which proxy the command uses, and how. The expected choices are those of Go's net/http."""

from pathlib import Path

import pytest
import trustme

from resilient_watch.cli._proxy import proxy_from_environment
from tests.cli.command import manifest
from tests.cli.kubeconfig import config, tokens, trusting
from tests.cli.proxy import Proxy, behind_tls

LOGIN, ESCAPED = "jo@corp:p:/ä%", "jo%40corp:p%3A%2F%C3%A4%25"
# Loopback to the resolver, but a name like any other to the rules for proxies.
REMOTE = "127.1"


@pytest.mark.client
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_gets_its_password_and_the_servers_name_on_every_connection(
    real, namespace, start, write, monkeypatch, scheme
):
    monkeypatch.setenv("NO_PROXY", "*")  # It does not apply to a proxy-url.
    with Proxy(real.port, LOGIN) as proxy:
        fields = {"proxy-url": f"{scheme}://{ESCAPED}@127.0.0.1:{proxy.port}"}
        fields |= {"server": f"https://localhost:{real.port}", "tls-server-name": "127.0.0.1"}
        command = start("cm", "-n", namespace, "--kubeconfig", write(trusting(real, **fields)))
        command.synced()
        before = len(proxy.hosts)
        proxy.reset()
        real.apply(manifest("ConfigMap", "a", namespace))
        assert command.rows(1)[0][:2] == ["ADDED", "a"]
        assert set(proxy.hosts) == {"localhost"} and len(proxy.hosts) > before


def test_a_proxy_may_speak_tls_with_a_certificate_that_the_clusters_ca_file_covers(
    real, namespace, start, write
):
    ca = trustme.CA()
    both = write(Path(real.ca_file).read_text() + ca.cert_pem.bytes().decode(), "ca.crt")
    with Proxy(real.port) as proxy, behind_tls(proxy.port, ca) as port:
        fields = {"proxy-url": f"https://127.0.0.1:{port}", "certificate-authority": both}
        command = start("cm", "-n", namespace, "--kubeconfig", write(trusting(real, **fields)))
        command.synced()
        real.apply(manifest("ConfigMap", "a", namespace))
        assert command.rows(1)[0][:2] == ["ADDED", "a"]
        assert proxy.hosts and "Disconnected" not in command.err.text


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://jo:s3cr3t@127.0.0.1:{}", "407"),
        ("socks5://jo:s3cr3t@127.0.0.1:{}", "authentication failed"),
        ("ftp://jo:s3cr3t@127.0.0.1:{}", "must start with http://"),
        ("jo:s3cr3t@127.0.0.1:{}", "must start with http://"),
        ("http://127.0.0.1:s3cr3t", "no valid host and port"),
        ("socks5://", "no valid host and port"),
    ],
)
def test_a_bad_proxy_is_one_line_without_its_password(real, failure, write, url, cause):
    with Proxy(real.port, LOGIN) as proxy:
        path = write(trusting(real, **{"proxy-url": url.format(proxy.port)}))
        line = failure("po", "--kubeconfig", path)
    assert cause in line and "s3cr3t" not in line


@pytest.mark.client
def test_the_environments_proxy_is_used_unless_the_server_is_local(real, start, write, monkeypatch):
    with Proxy(real.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.port}")
        start("po", "--kubeconfig", write(trusting(real))).synced()
        assert not proxy.accepted
        fields = {"server": f"https://{REMOTE}:{real.port}", "tls-server-name": "127.0.0.1"}
        start("po", "--kubeconfig", write(trusting(real, **fields))).synced()
        assert set(proxy.hosts) == {REMOTE}


def test_no_token_is_sent_to_another_host_in_the_clear(fake, start, write):
    start("po", "--kubeconfig", write(config(f"http://{REMOTE}:{fake.port}"))).synced()
    assert tokens(fake) == {None}


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("api.corp.test", "", True),
        ("localhost:6443", "", False),
        ("127.8.8.8", "", False),
        ("[::1]:6443", "", False),
        ("api.corp.test", "other.test, *", False),
        ("api.corp.test", "other.test, Corp.Test", False),
        ("corp.test", "corp.test", False),
        ("api.corp.test", "*.corp.test", False),
        ("corp.test", ".corp.test", True),
        ("bigcorp.test", "corp.test", True),
        ("corp.test", "corp.test:443", False),
        ("corp.test:6443", "corp.test:443", True),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("192.0.2.1:6443", "192.0.2.1:6443", False),
        ("192.0.2.1", "2.1,198.51.100.0/24,", True),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("[2001:db8::1]", "[2001:db8:0::1]:443", False),
    ],
)
def test_no_proxy_exempts_the_hosts_that_it_does_for_kubectl(
    monkeypatch, server, no_proxy, proxied
):
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert bool(proxy_from_environment(f"https://{server}")) == proxied


def test_only_the_variable_for_the_servers_scheme_counts_and_upper_case_first(monkeypatch):
    for name in ("HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, f"http://{name}")
    assert proxy_from_environment("https://corp.test") is None
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://{name}")
        assert proxy_from_environment("https://corp.test") == f"http://{name}"
    assert proxy_from_environment("http://corp.test") == "http://HTTP_PROXY"
