"""Finding, or installing, the etcd and kube-apiserver programs."""

import fcntl
import os
import shutil
import subprocess
import warnings
from pathlib import Path

_CACHE = Path(__file__).resolve().parents[2] / ".cache"


def find_assets(version="1.34.3"):
    """Return a folder that holds etcd and kube-apiserver, or None if there is no way to get one.

    KUBEBUILDER_ASSETS wins. Otherwise micromamba installs `version`, or the one that
    RESILIENT_WATCH_SERVER_VERSION names, into the checkout's `.cache/`.
    """
    if given := os.environ.get("KUBEBUILDER_ASSETS"):
        for program in ("etcd", "kube-apiserver"):
            if not Path(given, program).is_file():
                raise FileNotFoundError(f"KUBEBUILDER_ASSETS is {given}, which has no {program}.")
        return Path(given)

    version = os.environ.get("RESILIENT_WATCH_SERVER_VERSION") or version
    prefix = _CACHE / f"kubernetes-{version}"
    complete = prefix / ".complete"
    _CACHE.mkdir(exist_ok=True)
    with open(_CACHE / "install.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            if not _install(version, prefix):
                return None
            complete.touch()
    return prefix / "bin"


def _install(version, prefix):
    if not (micromamba := shutil.which("micromamba")):
        return False
    shutil.rmtree(prefix, ignore_errors=True)
    command = [micromamba, "create", "-y", "-q", "-p", prefix, "-c", "conda-forge"]
    result = subprocess.run(
        [*command, f"kubernetes-server={version}", "etcd"], capture_output=True, text=True
    )
    if result.returncode:
        warnings.warn(f"Could not install server {version}: {result.stderr[-1000:]}", stacklevel=3)
    return result.returncode == 0
