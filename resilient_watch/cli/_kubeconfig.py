"""Finds and merges kubeconfig files by kubectl's rules.

The client has rules of its own: its last file sets the current context, not its first, so the same
KUBECONFIG would lead the two programs to different clusters.
"""

import base64
import os
from pathlib import Path
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped]
from kubernetes.config import incluster_config

from ._failures import Failure

Files = dict[Path, dict[str, Any]]

# kubectl's parser is a port of libyaml, which allows tabs in JSON. PyYAML's own does not.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Entry(NamedTuple):
    """A context, cluster or user."""

    name: str
    fields: dict[str, Any]
    path: Path

    def locate(self, name: str) -> Path:
        """A path in an entry is relative to the file that holds the entry."""
        return self.path.absolute().parent / name

    def read(self, name: str) -> bytes:
        """The content of a field that is given either as a file or, in base64, as NAME-data."""
        if data := self.fields.get(f"{name}-data"):
            try:
                return base64.b64decode(data)
            except ValueError:
                raise Failure(f"{name}-data is not valid base64") from None
        if name not in self.fields:
            return b""
        if not (file := self.locate(self.fields[name])).is_file():
            raise Failure(f"the {name} {file} does not exist")
        return file.read_bytes()

    def flag(self, name: str) -> bool:
        if not isinstance(value := self.fields.get(name, False), bool):
            raise Failure(f"{name} must be true or false, without quotes")
        return value


class Choice(NamedTuple):
    context: Entry
    cluster: Entry
    user: Entry

    @property
    def namespace(self) -> str:
        return str(self.context.fields.get("namespace") or _pod_namespace() or "default")


def load(explicit: str | None, context: str | None) -> Choice:
    files = _read_files(explicit)
    defined = any(document.get("contexts") for document in files.values())
    if not (defined or context or explicit) and _in_pod():
        return _service_account()
    if not files:
        raise Failure(
            "no kubeconfig at ~/.kube/config; pass --kubeconfig, set KUBECONFIG, or try --demo"
        )
    return _choose(files, context)


def _in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def _service_account() -> Choice:
    token = Path(incluster_config.SERVICE_TOKEN_FILENAME)
    if not token.is_file():
        raise Failure(f"no kubeconfig, and no service account in {token.parent}")
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or 443
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": incluster_config.SERVICE_CERT_FILENAME,
    }
    parts: list[dict[str, Any]] = [{}, cluster, {"tokenFile": token}]
    return Choice(*(Entry("in-cluster", fields, token.parent) for fields in parts))


def _pod_namespace() -> str | None:
    token = Path(incluster_config.SERVICE_TOKEN_FILENAME)
    if not (_in_pod() and token.is_file()):
        return None
    file = token.with_name("namespace")
    return os.environ.get("POD_NAMESPACE") or (file.read_text().strip() if file.exists() else None)


def _read_files(explicit: str | None) -> Files:
    """Read the files that apply, in order. It is an error if the user named only missing ones."""
    if explicit:
        paths = [Path(os.path.expanduser(explicit))]
    else:
        listed = os.environ.get("KUBECONFIG")
        names = (listed or "~/.kube/config").split(os.pathsep)
        paths = [Path(name) for name in map(os.path.expanduser, names) if os.path.exists(name)]
        if listed and not paths:
            raise Failure(f"KUBECONFIG names no file that exists: {listed}")
    return {path: _read(path) for path in paths}


def _choose(files: Files, wanted: str | None) -> Choice:
    """Look up a context, and what it refers to. The first file to define a name wins."""
    where = ", ".join(map(str, files))
    contexts, clusters, users = (_entries(files, kind) for kind in ("context", "cluster", "user"))

    def find(kind: str, name: Any, entries: dict[str, Entry]) -> Entry:
        if str(name) not in entries:
            raise Failure(f"no {kind} named '{name}' in {where}; it has {_names(entries)}")
        entry = entries[str(name)]
        # A field that is left blank counts as absent.
        return entry._replace(fields={k: v for k, v in entry.fields.items() if v not in (None, "")})

    if not contexts:
        raise Failure(f"no context is defined in {where}")
    current = (document.get("current-context") for document in files.values())
    if not (name := wanted or next(filter(None, current), None)):
        raise Failure(f"no current-context in {where}; pass --context with {_names(contexts)}")
    context = find("context", name, contexts)
    cluster, user = context.fields.get("cluster"), context.fields.get("user")
    if not cluster:
        raise Failure(f"the context '{name}' in {context.path} names no cluster")
    return Choice(
        context,
        find("cluster", cluster, clusters),
        find("user", user, users) if user else Entry("", {}, context.path),
    )


def save(user: Entry) -> None:
    """Store renewed tokens, since an issuer may accept each refresh token only once.

    The file is read again first, as it may have been edited since the watch began.
    """
    document = _read(user.path)
    if stored := _entries({user.path: document}, "user").get(user.name):
        stored.fields.update(user.fields)
        _overwrite(user.path, yaml.safe_dump(document, sort_keys=False, encoding="utf-8"))


def _overwrite(path: Path, data: bytes) -> None:
    """Write in place, as the file may be a mount. Grow it first, so a full disk cannot cut it."""
    with path.open("r+b") as file:
        file.write(b"\n" * (len(data) - file.seek(0, os.SEEK_END)))
        file.seek(0)
        file.write(data)
        file.truncate()


def _read(path: Path) -> dict[str, Any]:
    try:
        document = next(yaml.load_all(path.read_bytes(), _LOADER), None)
    except OSError as error:
        raise Failure(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a token.
        problem = f"line {error.problem_mark.line + 1}: {error.problem}"
        raise Failure(f"the kubeconfig {path} is not valid YAML: {problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error).partition("\n")[0]
        raise Failure(f"the kubeconfig {path} is not valid YAML: {problem}") from None
    if not isinstance(document, dict | None):
        raise Failure(f"{path} is not a kubeconfig: it holds no clusters, contexts or users")
    return document or {}


def _entries(files: Files, kind: str) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path, document in files.items():
        items = document.get(f"{kind}s") or []
        if not isinstance(items, list) or not all(_is_entry(item, kind) for item in items):
            raise Failure(f"{kind}s in {path} must be a list, each with 'name' and '{kind}'")
        for item in items:
            name = str(item["name"])
            entries.setdefault(name, Entry(name, item.get(kind) or {}, path))
    return entries


def _is_entry(item: Any, kind: str) -> bool:
    return isinstance(item, dict) and "name" in item and isinstance(item.get(kind), dict | None)


def _names(entries: dict[str, Entry]) -> str:
    names = list(entries)
    shown = ", ".join(names[:5]) or "none"
    return f"{shown} and {len(names) - 5} more" if len(names) > 5 else shown
