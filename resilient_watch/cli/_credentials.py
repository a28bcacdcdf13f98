"""Gets a kubeconfig user's token or certificate, with kubectl's order of precedence."""

import base64
import json
import math
import os
import shutil
import ssl
import subprocess
import sys
import time
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import requests.utils
from kubernetes.client import Configuration
from kubernetes.config import kube_config

from ._failures import Failure
from ._kubeconfig import Entry, save

_TOKEN_FILE_SECONDS = 60


class Credentials(NamedTuple):
    authorization: str = ""  # The header's value.
    certificate: bytes = b""  # PEM, with its key. Only a plugin sets it.
    expiry: float = math.inf


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _ExecCredential(msgspec.Struct, rename="camel"):
    api_version: str
    status: _Status


def log_in(user: Entry, cluster: Entry) -> Credentials:
    fields = user.fields
    if "tokenFile" in fields:
        try:
            token = user.locate(fields["tokenFile"]).read_text()
        except OSError as error:
            if not (token := fields.get("token", "")):
                raise Failure(f"{error.filename}: {error.strerror}") from None
        if not (header := _bearer(token) or _bearer(fields.get("token"))):
            raise Failure(f"the token file {fields['tokenFile']} is empty")
        return Credentials(header, expiry=time.time() + _TOKEN_FILE_SECONDS)
    if "token" in fields:
        return Credentials(_bearer(fields["token"]))
    if "username" in fields:
        login = f"{fields['username']}:{fields.get('password', '')}"
        return Credentials(f"Basic {base64.b64encode(login.encode()).decode()}")
    if "auth-provider" in fields:
        return Credentials(_ask_provider(user))
    if "exec" in fields and not fields.keys() & {"client-certificate", "client-certificate-data"}:
        try:
            return _run_plugin(user, cluster)
        except (Failure, OSError) as error:
            cause = " ".join(str(error).split())
            raise Failure(f"the credential plugin failed: {cause}") from None
    return Credentials()


def _bearer(token: object) -> str:
    text = str(token or "").strip()
    if not (text.isascii() and text.isprintable()):
        raise Failure("the token holds a line break or a character that no token has")
    return text and f"Bearer {text}"


def _ask_provider(user: Entry) -> str:
    """The client's loader renews an OIDC token that has expired."""
    provider = user.fields["auth-provider"]
    stored = provider.setdefault("config", {})
    # Given no CA, the loader would not check the issuer's certificate at all.
    key = "idp-certificate-authority"
    roots = ssl.get_default_verify_paths().cafile or requests.utils.DEFAULT_CA_BUNDLE_PATH
    config = {key: roots, **stored}

    def persist() -> None:
        stored.update({name: value for name, value in config.items() if name != key})
        save(user)

    document = {
        "contexts": [{"name": "", "context": {"cluster": "", "user": "user"}}],
        "clusters": [{"name": "", "cluster": {}}],
        "users": [{"name": "user", "user": {"auth-provider": provider | {"config": config}}}],
    }
    loader: Any = kube_config.KubeConfigLoader
    result = Configuration()
    loader(document, "", config_persister=persist).load_and_set(result)
    for header in result.api_key.values():
        return str(header)
    raise Failure(f"the auth-provider '{provider.get('name')}' gave no token")


def _run_plugin(user: Entry, cluster: Entry) -> Credentials:
    plugin = user.fields["exec"]
    if not (plugin.get("command") and plugin.get("apiVersion")):
        raise Failure("'exec' needs a command and an apiVersion")
    command, version = plugin["command"], plugin["apiVersion"]
    if not (program := shutil.which(user.locate(command) if os.path.dirname(command) else command)):
        raise Failure(f"{command} is missing or not executable. {plugin.get('installHint') or ''}")
    interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0)
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise Failure("it is interactive, and standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": version, "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: str(each.get("value", "")) for each in plugin.get("env") or ()}
    result = subprocess.run(
        [program, *map(str, plugin.get("args") or ())],
        env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
        stdin=None if interactive else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if sys.stderr.isatty() else subprocess.PIPE,  # A person may have to log in.
    )
    if result.returncode:
        said = (result.stderr or b"").decode(errors="replace")
        raise Failure(f"process returned {result.returncode}. {said}")
    return _parse_answer(result.stdout, version)


def _cluster_info(cluster: Entry) -> dict[str, Any]:
    names = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
    info = {name: cluster.fields.get(name) for name in (*names, "disable-compression")}
    authority = cluster.read("certificate-authority")
    info["certificate-authority-data"] = base64.b64encode(authority).decode()
    for each in cluster.fields.get("extensions", ()):
        if each["name"] == "client.authentication.k8s.io/exec":
            info["config"] = each["extension"]
    return {name: value for name, value in info.items() if value}


def _parse_answer(output: bytes, version: str) -> Credentials:
    try:
        answer = msgspec.json.decode(output, type=_ExecCredential)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Failure(f"failed to decode its output: {error}") from None
    status = answer.status
    pair = [each for each in (status.client_certificate_data, status.client_key_data) if each]
    if answer.api_version != version:
        raise Failure(f"it answered in {answer.api_version}, not in {version}")
    if len(pair) == 1 or not (pair or status.token):
        raise Failure("it must give a token, or a certificate and its key")
    expiry = status.expiration_timestamp.timestamp() if status.expiration_timestamp else math.inf
    return Credentials(_bearer(status.token), "\n".join(pair).encode(), expiry)
