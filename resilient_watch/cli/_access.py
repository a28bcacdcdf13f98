"""From a kubeconfig or a pod's service account to a client."""

import functools
import logging
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes.client import ApiClient, Configuration
from kubernetes.config import ConfigException, incluster_config, kube_config

from . import _kubeconfig
from ._failures import Failure
from ._kubeconfig import Choice, Entry
from ._listening import listening
from ._remote import explain


class Access(NamedTuple):
    client: Any
    namespace: str


class _Tokens(dict[str, str]):
    """A token file usually ends in a newline, which the client would put in a header."""

    def __setitem__(self, name: str, token: str) -> None:
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise Failure("the token holds a line break or a character that no token has")
        super().__setitem__(name, token)


def connect(kubeconfig: str | None, context: str | None) -> Access:
    configuration = Configuration()
    configuration.api_key = _Tokens()
    configuration.retries = 1  # For discovery. The watch has its own.
    headers = {"User-Agent": "resilient-watch"}
    if files := _kubeconfig.read_files(kubeconfig):
        choice = _kubeconfig.choose(files, context)
        _load_context(choice, configuration)
        headers |= _impersonation(choice.user)
        namespace = choice.context.fields.get("namespace")
    elif os.environ.get(incluster_config.SERVICE_HOST_ENV_NAME) and not context:
        namespace = _load_service_account(configuration)
    else:
        raise Failure(
            "no kubeconfig at ~/.kube/config; pass --kubeconfig, set KUBECONFIG, or try --demo"
        )
    client = ApiClient(configuration)
    client.default_headers.update(headers)
    return Access(client, str(namespace or "default"))


def plugin_failure(record: logging.LogRecord) -> str:
    """The client only logs a failed credential plugin, and would go on without credentials."""
    # On a terminal the plugin speaks for itself, and the client trips over the missing text.
    tripped = isinstance(sys.exc_info()[1], AttributeError)
    lines = "see its message above" if tripped else record.getMessage().removeprefix("exec: ")
    return f"the credential plugin failed: {' '.join(lines.split())}"


def _load_context(choice: Choice, configuration: Configuration) -> None:
    context, cluster, user = choice
    if not str(cluster.fields.get("server")).startswith(("https://", "http://")):
        raise Failure(
            f"the cluster '{cluster.name}' in {cluster.path} needs a server that starts https://"
        )
    if proxy := cluster.fields.get("proxy-url"):
        configuration.proxy = proxy  # Older clients do not read it.
    links = {"cluster": cluster.name, "user": user and user.name}
    merged = {
        "contexts": [_node("context", context._replace(fields=links))],
        "clusters": [_node("cluster", cluster)],
        "users": [_node("user", user)] if user else [],
    }
    loader: Any = kube_config.KubeConfigLoader
    problems: list[str] = []
    try:
        with listening("root", lambda record: _note_problem(record, problems)):
            loader(
                merged,
                context.name,
                config_base_path=None,
                config_persister=user and functools.partial(_kubeconfig.save, user),
            ).load_and_set(configuration)
    except Exception as error:  # The loader checks nothing, so a wrong field can raise anything.
        missing = getattr(error, "filename", None)
        problems.append(f"{missing}: {explain(error)}" if missing else explain(error))
    if problems:
        raise Failure(f"cannot use the context '{context.name}' in {context.path}: {problems[0]}")


def _impersonation(user: Entry | None) -> dict[str, str]:
    """The client ignores these fields, and would act as somebody other than kubectl does."""
    fields = user.fields if user else {}
    for name in ("as-groups", "as-user-extra"):
        if fields.get(name):
            raise Failure(f"the kubeconfig's user has {name}, which the Python client cannot send")
    headers = {"Impersonate-User": fields.get("as"), "Impersonate-Uid": fields.get("as-uid")}
    return {name: str(value) for name, value in headers.items() if value}


def _note_problem(record: logging.LogRecord, problems: list[str]) -> None:
    if record.levelno >= logging.ERROR:
        problems.append(plugin_failure(record))


def _node(kind: str, entry: Entry) -> Any:
    """An entry that knows its file, to which the paths in it are relative."""
    node: Any = kube_config.ConfigNode
    fields = {name: value for name, value in entry.fields.items() if value is not None}
    return node(entry.name, {"name": entry.name, kind: fields}, str(entry.path))


def _load_service_account(configuration: Configuration) -> str:
    load: Any = incluster_config.load_incluster_config
    folder = Path(incluster_config.SERVICE_TOKEN_FILENAME).parent
    try:
        load(configuration)
        return os.environ.get("POD_NAMESPACE") or (folder / "namespace").read_text().strip()
    except (ConfigException, OSError) as error:
        raise Failure(f"no kubeconfig, and no service account in {folder}: {error}") from None
