"""People with less than an administrator's rights."""

import json

from tests.harness.waiting import eventually

_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_NO_AWS = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}


class User:
    """Has only the roles that it is bound to, and no AWS credentials unless `aws` is set."""

    def __init__(self, space, name, *, aws=False):
        self.name = f"{name}-of-{space.name}"
        self._space = space
        login = {"token": space.cluster.sandbox.control_plane.token, "as": self.name}
        self._environment = {"KUBECONFIG": str(space.cluster.kubeconfig(self.name, login))}
        self._environment |= {} if aws else _NO_AWS

    def bind(self, role, kind="ClusterRole", namespace=None, *, everywhere=False):
        """By default in the user's own namespace."""
        home = f"namespaces/{namespace or self._space.name}/rolebindings"
        binding = {
            "metadata": {"name": self.name},
            "roleRef": {"kind": kind, "name": role},
            "subjects": [{"kind": "User", "name": self.name}],
        }
        self._space.api.create(f"{_RBAC}/{'clusterrolebindings' if everywhere else home}", binding)
        eventually(lambda: self.may("list", "virtualnodes.rollcall.dev", self._space.name))
        return self

    def may(self, verb, resource, namespace="", name=""):
        resource, _, group = resource.partition(".")
        resource, _, subresource = resource.partition("/")
        attributes = {"verb": verb, "group": group, "resource": resource, "name": name}
        attributes |= {"subresource": subresource, "namespace": namespace}
        spec = {"user": self.name, "groups": ["system:authenticated"]}
        review = self._space.api.create(
            "/apis/authorization.k8s.io/v1/subjectaccessreviews",
            {"spec": spec | {"resourceAttributes": attributes}},
        )
        return review["status"]["allowed"]

    def run(self, *arguments, status=0):
        """Run a command, and return all that it prints."""
        done = self._space.cluster.rollcall(*arguments, **self._environment)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def ask(self, *arguments, status=0):
        """Run a command in the user's namespace."""
        return self.run(*arguments, "-n", self._space.name, status=status)

    def json(self, *arguments, status=0):
        return json.loads(self.ask(*arguments, "-ojson", status=status))
