"""Builds kubeconfig documents."""

import base64
import json

TOKEN = "s3cr3t"
EXEC_VERSION = "client.authentication.k8s.io/v1"


def config(server, user=None, name="a", namespace=None, **cluster):
    context = {"cluster": name, "user": name, "namespace": namespace}
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": context}],
        "clusters": [{"name": name, "cluster": {"server": server, **cluster}}],
        "users": [{"name": name, "user": {"token": TOKEN} if user is None else user}],
    }


def trusting(real, user=None, **fields):
    """A kubeconfig for the real server, by default as its administrator."""
    fields = {"server": real.url, "certificate-authority": real.ca_file, **fields}
    return config(user=user or {"token": real.token}, **fields)


def plugin(script, **fields):
    return {"exec": {"apiVersion": EXEC_VERSION, "command": "sh", "args": ["-c", script], **fields}}


def credential(**status):
    return {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status}


def tokens(fake):
    return {each.headers.get("authorization") for each in fake.requests}


def jwt(expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode()
    return f"e30.{claims.rstrip('=')}.x"


def oidc(token):
    return {"auth-provider": {"name": "oidc", "config": {"id-token": token}}}
