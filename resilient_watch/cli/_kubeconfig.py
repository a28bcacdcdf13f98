"""Finds and merges kubeconfig files by kubectl's rules.

The client has rules of its own: its last file sets the current context, not its first, so the same
KUBECONFIG would lead the two programs to different clusters.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

import yaml  # type: ignore[import-untyped]

from ._failures import Failure

Files = dict[Path, dict[str, Any]]


class Entry(NamedTuple):
    """A context, cluster or user."""

    name: str
    fields: dict[str, Any]
    path: Path


class Choice(NamedTuple):
    context: Entry
    cluster: Entry
    user: Entry | None


def read_files(explicit: str | None) -> Files:
    """The files that apply, in order. None does only if the user has named none."""
    if explicit:
        paths = [Path(os.path.expanduser(explicit))]
    else:
        listed = os.environ.get("KUBECONFIG")
        names = (listed or "~/.kube/config").split(os.pathsep)
        paths = [Path(name) for name in map(os.path.expanduser, names) if os.path.exists(name)]
        if listed and not paths:
            raise Failure(f"KUBECONFIG names no file that exists: {listed}")
    return {path: _read(path) for path in paths}


def choose(files: Files, wanted: str | None) -> Choice:
    """Look up a context, and what it refers to. The first file to define a name wins."""
    where = ", ".join(map(str, files))
    contexts, clusters, users = (_entries(files, kind) for kind in ("context", "cluster", "user"))

    def find(kind: str, name: Any, entries: dict[str, Entry]) -> Entry:
        if str(name) not in entries:
            raise Failure(f"no {kind} named '{name}' in {where}; it has {_some(entries)}")
        return entries[str(name)]

    if not contexts:
        raise Failure(f"no context is defined in {where}")
    current = (document.get("current-context") for document in files.values())
    if not (name := wanted or next(filter(None, current), None)):
        raise Failure(f"no current-context in {where}; pass --context with {_some(contexts)}")
    context = find("context", name, contexts)
    cluster, user = context.fields.get("cluster"), context.fields.get("user")
    if not cluster:
        raise Failure(f"the context '{name}' in {context.path} names no cluster")
    return Choice(
        context, find("cluster", cluster, clusters), find("user", user, users) if user else None
    )


def save(user: Entry) -> None:
    """Keep renewed tokens, since an issuer may accept each refresh token only once.

    The file is read afresh: it may have been edited in the days since the watch began.
    """
    document = _read(user.path)
    if stored := _entries({user.path: document}, "user").get(user.name):
        stored.fields.update(user.fields)
        _overwrite(user.path, yaml.safe_dump(document, sort_keys=False, encoding="utf-8"))


def _overwrite(path: Path, data: bytes) -> None:
    """In place, since the file may be a mount. It grows first, so a full disk leaves it whole."""
    with path.open("r+b") as file:
        file.write(b"\n" * (len(data) - file.seek(0, os.SEEK_END)))
        file.seek(0)
        file.write(data)
        file.truncate()


def _read(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(path.read_bytes())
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


def _some(entries: dict[str, Entry]) -> str:
    names = list(entries)
    return ", ".join(names[:5]) + f" and {len(names) - 5} more" * (len(names) > 5) or "none"
