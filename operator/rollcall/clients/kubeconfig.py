"""Kubeconfig files, merged as kubectl merges them.

The Kubernetes client has its own merging, which lets the last `current-context` win. That would
point a command at one cluster while kubectl, in the same shell, points at another.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import yaml

from rollcall.model.bodies import Body

_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_CREDENTIAL_FIELDS = (
    "token",
    "tokenFile",
    "username",
    "client-certificate",
    "client-certificate-data",
)
_AUTH_PROVIDERS = ("oidc", "gcp")

Headers = tuple[tuple[str, str], ...]


class Context(NamedTuple):
    """One context with its cluster and its user. The paths in them are absolute."""

    name: str
    namespace: str
    cluster: Body
    user: Body

    @property
    def plugin(self) -> Body | None:
        """The exec plugin to run. As for kubectl, a credential in the file outranks it."""
        return None if self.user.keys() & _CREDENTIAL_FIELDS else self.user.get("exec")

    def headers(self) -> Headers:
        """Return what every request must carry besides its credentials. Raises ValueError."""
        headers = tuple(_impersonation(self.user))
        if self.cluster.get("disable-compression"):
            return (*headers, ("Accept-Encoding", "identity"))
        return headers

    def to_kubeconfig(self) -> Body:
        """Return a kubeconfig that has nothing but this context, less its exec plugin."""
        user = {name: value for name, value in self.user.items() if name != "exec"}
        context = {"cluster": self.name, "user": self.name, "namespace": self.namespace}
        return {
            "current-context": self.name,
            "contexts": [{"name": self.name, "context": context}],
            "clusters": [{"name": self.name, "cluster": self.cluster}],
            "users": [{"name": self.name, "user": user}],
        }


def read_context(paths: str, name: str | None = None) -> Context:
    """Return the named context, or the current one, from files listed as in KUBECONFIG.

    The first file that sets `current-context` wins, and so does the first that defines a name.
    Raises ValueError or OSError.
    """
    files = dict(_read_files(paths))
    if not files:
        raise ValueError("it is missing or empty")
    current = (str(each) for file in files.values() if (each := file.get("current-context")))
    if not (name := name or next(current, None)):
        raise ValueError("it sets no current-context")
    contexts, clusters, users = (_merged(files, kind) for kind in ("context", "cluster", "user"))
    if (context := contexts.get(name)) is None:
        raise ValueError(f"it has no context named {name!r}")
    cluster = clusters.get(cluster_name := str(context.get("cluster", "")), {})
    if "server" not in cluster:
        raise ValueError(f"it has no server for the cluster {cluster_name!r} of context {name!r}")
    user = users.get(str(context.get("user", "")), {})
    _check_credentials(user)
    return Context(name, str(context.get("namespace", "default")), cluster, user)


def _check_credentials(user: Body) -> None:
    """Refuse what the Kubernetes client would pass over, to go on as someone else or as nobody."""
    if provider := user.get("auth-provider"):
        if "exec" in user:
            raise ValueError("its user has both exec and auth-provider")
        if provider.get("name") not in _AUTH_PROVIDERS:
            raise ValueError(
                f"the auth-provider {provider.get('name')!r} is not supported; use an exec plugin"
            )
    if "username" in user and "password" not in user:
        raise ValueError("its user has a username but no password")
    if "username" in user and user.keys() & {"token", "tokenFile"}:
        raise ValueError("its user has both a token and a username")


def _impersonation(user: Body) -> Iterator[tuple[str, str]]:
    extra = user.get("as-user-extra", {})
    if not isinstance(extra, dict):
        raise ValueError("its as-user-extra must map names to lists")
    if "as" not in user:
        if extra or user.get("as-groups") or "as-uid" in user:
            raise ValueError("its user has as-groups, as-uid or as-user-extra without `as`")
        return
    yield from _repeated("Impersonate-User", [user["as"]], "as")
    if "as-uid" in user:
        yield from _repeated("Impersonate-Uid", [user["as-uid"]], "as-uid")
    yield from _repeated("Impersonate-Group", user.get("as-groups", []), "as-groups")
    for key, values in extra.items():
        yield from _repeated(f"Impersonate-Extra-{quote(key, safe='')}", values, "as-user-extra")


def _repeated(header: str, values: object, field: str) -> Iterator[tuple[str, str]]:
    if not isinstance(values, list):
        raise ValueError(f"its {field} must hold a list")
    for value in values:
        if not (isinstance(value, str) and value.isprintable()):
            raise ValueError(f"its {field} has {value!r}, which is not one line of text")
        yield header, value


def _read_files(paths: str) -> Iterator[tuple[Path, Body]]:
    """Yield each file with its content, passing over those that are missing or empty."""
    for entry in filter(None, paths.split(os.pathsep)):
        path = Path(entry).expanduser().absolute()
        try:
            content = yaml.safe_load(path.read_bytes())
        except FileNotFoundError:
            continue
        except yaml.YAMLError as error:
            # The parser's own message quotes the line, which may hold a credential.
            mark = getattr(error, "problem_mark", None)
            where = f", at line {mark.line + 1}" if mark else ""
            raise ValueError(f"{path} is not valid YAML{where}") from None
        if isinstance(content, dict):
            yield path, content
        elif content is not None:
            raise ValueError(f"{path} is not a kubeconfig")


def _merged(files: dict[Path, Body], kind: str) -> dict[str, Body]:
    """Return the contexts, clusters or users by name. Each comes whole from a single file."""
    merged: dict[str, Body] = {}
    for path, file in files.items():
        entries = file.get(f"{kind}s") or []
        if not isinstance(entries, list) or not all(_is_entry(each, kind) for each in entries):
            raise ValueError(f"{path} has a malformed list of {kind}s")
        defined: dict[str, Body] = {}
        for entry in entries:
            if (name := str(entry.get("name", ""))) in defined:
                raise ValueError(f"{path} defines the {kind} {name!r} twice")
            defined[name] = _resolved(entry.get(kind) or {}, path.parent)
        merged = defined | merged
    return merged


def _is_entry(entry: Any, kind: str) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get(kind) or {}, dict)


def _resolved(fields: Body, folder: Path) -> Body:
    """Return the fields that are set, with relative paths made to start at `folder`."""
    found = {key: value for key, value in fields.items() if value not in (None, "")}
    for key in found.keys() & _FILE_FIELDS:
        found[key] = os.path.normpath(folder / found[key])
    # A command with no slash in it is looked for on PATH.
    if os.sep in (command := found.get("exec", {}).get("command") or ""):
        found["exec"] = found["exec"] | {"command": os.path.normpath(folder / command)}
    return found
