"""One seeded run: churn and faults under the oracle's eye, and then a reckoning."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pykube.exceptions
import requests
from botocore.exceptions import BotoCoreError, ClientError

from rollcall.model.bodies import ENDPOINT_SLICE
from rollcall.model.problems import RollcallError
from tests.chaos import oracle
from tests.chaos.churn import Churn
from tests.chaos.faults import Faults, Replica
from tests.chaos.outside import Outside
from tests.chaos.peer import RANGE, Peer
from tests.chaos.tenant import ZONE, Tenant
from tests.harness.space import Space
from tests.harness.waiting import eventually

UNREADABLE = oracle.UnavailableError, requests.RequestException, pykube.exceptions.HTTPError
UNREADABLE += BotoCoreError, ClientError, RollcallError


class Lookout:
    """Reads every output over and over. What has been seen must stay until it is disturbed."""

    def __init__(self, space, outside, replicas, churn):
        self.looks, self._lost, self._ready_since = 0, {}, {}
        self._space, self._outside, self._churn = space, outside, churn
        self._readers = oracle.readers(space, replicas)
        self._seen = {output: {} for output in self._readers}

    def look(self):
        with contextlib.suppress(*UNREADABLE):
            self._note_readiness()
            expected = oracle.truth(self._space, self._outside)
            for output, (part, read) in self._readers.items():
                with contextlib.suppress(*UNREADABLE):
                    self._compare(output, read(), expected[part])
            self.looks += 1

    def withdrawn(self):
        self._note_readiness()
        lost = [
            (*where, why, at) for where, (why, at) in self._lost.items() if self._is_steady(why)
        ]
        return lost + self._deregistered()

    def _note_readiness(self):
        """On a busy machine, the node controller may mark healthy pods not ready."""
        now = oracle.ready_since(self._space)
        self._churn.disturbed |= {
            pod for pod, at in self._ready_since.items() if now.get(pod) != at
        }
        self._ready_since = now | self._ready_since

    def _deregistered(self):
        """From the emulator's journal, which misses nothing that happens between two looks."""
        calls = self._space.calls("DeregisterInstance")
        since = {(c["service"].partition("/")[2], c["instance"]): c["time"] for c in calls}
        seen = self._seen["Cloud Map"].items()
        return [key for key, (why, at) in seen if since.get(key, 0) > at and self._is_steady(why)]

    def _compare(self, output, actual, expected):
        seen = self._seen[output]
        for key in seen.keys() - actual.keys():
            self._lost.setdefault((output, key), (seen[key][0], time.strftime("%X")))
        for key in (actual.keys() & expected.keys()) - seen.keys():
            # In a place that sources share, it may be there for another's reason, about to end.
            shared = key[0].startswith("shared") and output == "Cloud Map"
            if not shared and (steady := list(filter(self._is_steady, expected[key]))):
                seen[key] = steady[0], time.time()

    def _is_steady(self, why):
        return self._churn.disturbed.isdisjoint(why)


def run(space, seed, seconds, *, program=None, faults=True, patience=90):
    with contextlib.ExitStack() as stack:
        stack.callback(space.emulator.heal)
        other = stack.enter_context(contextlib.closing(Space(space.cluster)))
        peer = stack.enter_context(contextlib.closing(Peer()))
        flags = flags_for(space, other, peer)
        replicas = [
            stack.enter_context(contextlib.closing(Replica(space.cluster, name, flags, program)))
            for name in ("first", "second")
        ]
        for each in replicas:
            each.launch()
        churn = Churn(space, random.Random(f"churn {seed}"))
        outside = Outside(space, other, peer, random.Random(f"outside {seed}"), churn.disturbed)
        tenant = Tenant(other, space, peer, random.Random(f"tenant {seed}"))
        churn.set_up()
        outside.set_up()
        lookout, history = Lookout(space, outside, replicas, churn), []
        try:
            eventually(lambda: oracle.differences(space, outside, replicas), {}, 90)
            lookout.look()
            with watching(lookout):
                storm(
                    {churn: 1, outside: 0.3, tenant: 0.2},
                    faults and Faults(space, other, peer, replicas, random.Random(seed)),
                    replicas,
                    seed,
                    seconds,
                    history,
                )
                space.emulator.heal()
                settle(space, outside, tenant, replicas, patience)
            check_promises(space, churn, lookout)
            for each in replicas:
                assert "Traceback" not in (log := each.operator.unread_log()), log
        except AssertionError as error:
            error.add_note(
                f"Seed {seed}; repeat it with `make chaos SEEDS={seed}`. Faults: {history}"
            )
            raise


def flags_for(space, tenant, peer):
    return (
        f"--cloud-map-allow={space.name}=*/*",
        f"--cloud-map-allow={tenant.name}=misspelt/*",
        f"--dns-zone={ZONE}",
        "--import-interval=1s",
        f"--peer={peer.NAME}={peer.address}",
        f"--peer-cidr={peer.NAME}={RANGE}",
        "--peer-lease=5m",  # longer than any fault, so that nothing excuses a withdrawal
    )


@contextlib.contextmanager
def watching(lookout):
    def keep_looking():
        while not done.wait(0.1):
            lookout.look()

    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        looking = pool.submit(keep_looking)
        try:
            yield
        finally:
            done.set()
    looking.result()


def storm(actors, faults, replicas, seed, seconds, history):
    """A seed fixes the steps, of which there are ten a second. Their timing is the machine's.

    `actors` has the share of the steps in which each takes part.
    """
    dice, endings = random.Random(f"timing {seed}"), {}
    for step in range(round(seconds * 10)):
        for actor, share in actors.items():
            if dice.random() < share:
                actor.step()
        if faults and dice.random() < 0.12:
            description, end = faults.strike()
            history.append(f"{time.strftime('%X')} {description}")
            endings.setdefault(step + dice.randint(5, 50), []).append(end)
        for end in endings.pop(step, ()):
            end()
        for each in replicas:
            each.supervise()
        time.sleep(0.08)
    for ends in endings.values():
        for end in ends:
            end()


def settle(space, outside, tenant, replicas, patience):
    def trouble():
        for each in replicas:
            each.supervise()
        if found := oracle.differences(space, outside, replicas):
            return {"differs from the truth": found}
        if found := tenant.untold():
            return {"faults that no condition tells of": found}
        try:
            wanted = oracle.wanted_services(space)
        except AssertionError as error:
            return {"stuck finalizers": str(error)}
        recorded = {each["serviceName"] for each in space.records() if "serviceName" in each}
        live = {pod for (pod, *_), *_ in oracle.truth(space, outside)["identity"].values()}
        leaks = {
            "services": space.services().keys() ^ wanted,
            "records": recorded ^ wanted,
            "instances": set(oracle.in_cloud_map(space, "ALL").values()) - live,
        }
        return {f"leaked {kind}": each for kind, each in leaks.items() if each}

    eventually(trouble, {}, patience)


def check_promises(space, churn, lookout):
    assert lookout.looks > 2
    assert not lookout.withdrawn(), "a pod that stayed ready was withdrawn"
    calls = space.emulator.journal(f"{space.name}/steady-plain")
    writes = [
        c["instance"]
        for c in calls
        if c["operation"][:3] != "Get" and c["instance"] in churn.foreign
    ]
    assert sorted(writes) == sorted(churn.foreign), "a foreign instance was touched"
    assert space.get(ENDPOINT_SLICE, "foreign") == churn.foreign_slice, (
        "a foreign slice was touched"
    )
