import time
from typing import TYPE_CHECKING

from rollcall.cli.options import AllNamespaces, Context, Namespace, chosen_namespace
from rollcall.cli.session import with_cluster
from rollcall.model import gates
from rollcall.model.bodies import POD
from rollcall.model.pods import parse_pod
from rollcall.model.problems import Problem, count_of

if TYPE_CHECKING:
    from rollcall.clients.kube import Kube

_RELEASED = Problem("Released", "Opened by `rollcall release-gates`, without asking Cloud Map.")


def release_gates(
    namespace: Namespace = None, everywhere: AllNamespaces = False, context: Context = None
) -> None:
    """Open the readiness gates that wait on Cloud Map, without the operator or AWS.

    The pods become Ready although Cloud Map may not have them. Pods that start later wait again.
    """
    with_cluster(
        context, lambda kube: _release(kube, chosen_namespace(kube, namespace, everywhere))
    )


async def _release(kube: "Kube", scope: str | None) -> None:
    bodies, _ = await kube.list(POD, scope)
    waiting = [pod for pod in map(parse_pod, bodies) if gates.is_waiting(pod)]
    for pod in waiting:
        await kube.patch(
            gates.path(pod), gates.opening(pod, _RELEASED, time.time()), "strategic-merge-patch"
        )
        print(f"{pod.namespace}/{pod.name} released")
    print(f"Released {count_of(len(waiting), 'pod')} in {scope or 'all namespaces'}.")
