"""Makes a client that connects and logs in as kubectl would."""

import os
import ssl
import tempfile
import time
from typing import Any
from urllib.parse import quote, urlsplit

import urllib3
from kubernetes.client import ApiClient, Configuration

from ._console import Console
from ._credentials import Credentials, log_in
from ._failures import Failure
from ._kubeconfig import Choice, Entry
from ._proxy import is_loopback, pool_manager, proxy_from_environment
from ._remote import explain


class Access:
    """A client for one context. Keys are kept in `folder`, since `ssl` reads only files."""

    def __init__(self, choice: Choice, folder: str, console: Console) -> None:
        context, self._cluster, self._user = choice
        self._folder, self._console = folder, console
        self._credentials = Credentials()
        self._configuration: Any = Configuration()
        try:
            self.client = self._connect()
        except Exception as error:  # A field of the wrong type can raise anything.
            raise Failure(
                f"cannot use the context '{context.name}' in {context.path}: {explain(error)}"
            ) from None

    def refresh(self) -> None:
        """Renew the credentials if they have expired. If that fails, the old ones are tried."""
        if time.time() >= self._credentials.expiry:
            try:
                self._log_in()
            except Failure as failure:
                self._console.note(f"Cannot renew the credentials: {failure}", "yellow")

    def expire(self) -> None:
        self._credentials = self._credentials._replace(expiry=0)

    def _connect(self) -> Any:
        cluster, configuration = self._cluster, self._configuration
        server = configuration.host = str(cluster.fields.get("server")).rstrip("/")
        if not server.startswith(("https://", "http://")):
            raise Failure(f"the cluster '{cluster.name}' needs a server that starts https://")
        headers = _impersonation(self._user.fields)
        if server.startswith("http://") and not is_loopback(urlsplit(server).hostname):
            self._user = self._user._replace(fields={})  # No secret crosses a network in the clear.
        configuration.ssl_ca_cert = self._file(cluster, "certificate-authority")
        configuration.cert_file = self._file(self._user, "client-certificate")
        configuration.key_file = self._file(self._user, "client-key")
        configuration.proxy = None
        self._log_in()

        manager = pool_manager(
            cluster.fields.get("proxy-url") or proxy_from_environment(server),
            ssl_context=_tls_context(cluster, configuration.ssl_ca_cert),
            ca_certs=configuration.ssl_ca_cert,
            cert_file=configuration.cert_file,
            key_file=configuration.key_file,
            server_hostname=cluster.fields.get("tls-server-name"),
            retries=1,  # For discovery. The watch has its own.
        )
        client: Any = ApiClient(configuration)
        client.rest_client.pool_manager = _with_headers(manager, headers)
        client.user_agent = "resilient-watch"
        if cluster.flag("disable-compression"):
            client.set_default_header("Accept-Encoding", "identity")
        return client

    def _log_in(self) -> None:
        old, new = self._credentials, log_in(self._user, self._cluster)
        self._credentials, configuration = new, self._configuration
        configuration.api_key = {"authorization": new.authorization} if new.authorization else {}
        if new.certificate and new.certificate != old.certificate:
            if old.certificate:
                os.remove(configuration.cert_file)
            # A new name, so that no connection made with the old certificate is used again.
            configuration.cert_file = configuration.key_file = self._write(new.certificate)

    def _file(self, entry: Entry, name: str) -> str | None:
        """A path for a field that is given either as a file or as NAME-data."""
        if not (content := entry.read(name)):
            return None
        inline = f"{name}-data" in entry.fields
        return self._write(content) if inline else str(entry.locate(entry.fields[name]))

    def _write(self, content: bytes) -> str:
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False) as file:
            file.write(content)
        return file.name


def _tls_context(cluster: Entry, ca_file: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    # From Python 3.13 on, this flag refuses the CA of many an older cluster.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if cluster.flag("insecure-skip-tls-verify"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    values = {
        "User": [user.get("as")],
        "Uid": [user.get("as-uid")],
        "Group": user.get("as-groups", []),
        **{f"Extra-{quote(key, '')}": v for key, v in user.get("as-user-extra", {}).items()},
    }
    if not all(isinstance(each, list) for each in values.values()):
        raise Failure("as-groups, and each value of as-user-extra, must be a list")
    return [
        (f"Impersonate-{name}", str(each).encode().decode("latin-1"))
        for name in values
        for each in filter(None, values[name])
    ]


def _with_headers(manager: Any, extra: list[tuple[str, str]]) -> Any:
    """The client keeps headers in a dict, so only urllib3 can send one name several times."""

    class Manager(type(manager)):  # type: ignore[misc]
        def urlopen(self, *args: Any, headers: Any = None, **options: Any) -> Any:
            headers = urllib3.HTTPHeaderDict(headers)
            headers.extend(extra)
            return super().urlopen(*args, headers=headers, **options)

    manager.__class__ = Manager
    return manager
