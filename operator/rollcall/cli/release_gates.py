import asyncio
import time

from rollcall.cli.options import AllNamespaces, Context, Namespace, chosen_namespace
from rollcall.model import gates
from rollcall.model.bodies import POD
from rollcall.model.pods import parse_pod
from rollcall.model.problems import Problem, count_of

_RELEASED = Problem("Released", "Opened by `rollcall release-gates`, without asking Cloud Map.")


def release_gates(
    namespace: Namespace = None, everywhere: AllNamespaces = False, context: Context = None
) -> None:
    """Open the readiness gates that wait on Cloud Map, without the operator or AWS.

    The pods become Ready although Cloud Map may not have them. Pods that start later wait again.
    """
    asyncio.run(_release(namespace, everywhere, context))


async def _release(namespace: str | None, everywhere: bool, context: str | None) -> None:
    from rollcall.clients.kube import Kube

    async with Kube.connect(context=context) as kube:
        scope = chosen_namespace(kube, namespace, everywhere)
        bodies, _ = await kube.list(POD, scope)
        waiting = [pod for pod in map(parse_pod, bodies) if gates.is_waiting(pod)]
        for pod in waiting:
            await kube.patch(
                gates.path(pod), gates.opening(pod, _RELEASED, time.time()), "strategic-merge-patch"
            )
            print(f"{pod.namespace}/{pod.name} released")
    print(f"Released {count_of(len(waiting), 'pod')} in {scope or 'all namespaces'}.")
