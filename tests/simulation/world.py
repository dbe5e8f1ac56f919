"""One simulated world: a cluster, an AWS account and the real operator, on one virtual clock.

with Simulation(gate_timeout="1m") as sim:
    sim.cluster.add_pod("web-1", "10.0.0.1")
    sim.cluster.apply(Manifest())
    sim.cloud.fault("deny", "RegisterInstance", times=2)
    sim.start()
    sim.until(lambda: "10.0.0.1" in sim.cloud.instances(WEB), within=10)
    sim.check_settled()
"""

import asyncio
import contextlib
import logging
import random
import traceback
from unittest import mock

from tests.simulation import clock, seams, settled
from tests.simulation.cloud import Cloud
from tests.simulation.cluster import Cluster
from tests.simulation.kube import ApiServer, Client, KubeFault, Watch
from tests.simulation.oracle import Oracle
from tests.simulation.trace import Trace

NODES = [f"node-{number}" for number in range(1, 6)]
SHORTEST_DOWNTIME = 0.5
"""Longer than a request takes to arrive, which is what the Lease's margin is for."""
_CONVERGENCE = 400  # several of the longest back-off, which is a quota's
_SILENCE = 150


class _Term:
    def __init__(self):
        self.over = False
        self.task = None

    def check(self):
        if self.over:
            raise seams.RollcallError("NotLeader", "This replica no longer holds the Lease.")


class Simulation:
    """`flags` are the operator's, by their names in Settings. The oracle judges every write as it
    is sent, unless `judged` is false, and its first complaint is raised as a Violation."""

    def __init__(self, seed=0, *, judged=True, **flags):
        self.loop = clock.VirtualLoop()
        self.trace = Trace(self.loop)
        self.latency = 0.02
        """The most that a request, or a reply, takes."""
        self.watch_delay = 0.02
        self.kube_faults = []
        self.writes = 0
        self._seed = seed
        self._flags = flags
        self._judged = judged
        self._random = random.Random(f"{seed} network")
        self._replica = self._watch = self._term = self._countdown = None
        self._exit = contextlib.ExitStack()

    def __enter__(self):
        self._exit.enter_context(clock.following(self.loop, self._seed))
        self._take_logs()
        self.api = ApiServer(self.loop)
        self.cloud = Cloud(self)
        self.oracle = Oracle(self, self._flags) if self._judged else _Unjudged()
        self.cluster = Cluster(self.api, self.loop, self.trace, lambda: self._delay(1.0))
        self._exit.enter_context(seams.aws_through(self.cloud.transmit))
        for name in NODES:
            self.cluster.add_node(name)
        return self

    def __exit__(self, kind, error, _):
        if error:
            error.add_note("\n".join(["The trace ends:", *self.trace.lines[-60:]]))
        lines, violation = len(self.trace.lines), self.trace.violation
        with self._exit:
            self.stop()
            while tasks := asyncio.all_tasks(self.loop):
                for task in tasks:
                    task.cancel()
                self.loop.run_for(0.001)
            self.loop.close()
        del self.trace.lines[lines:]
        self.trace.violation = violation

    @property
    def now(self):
        return self.loop.now

    @property
    def is_leading(self):
        return self._term is not None

    def advance(self, seconds):
        try:
            if not self.trace.violation:
                self.loop.run_for(seconds)
        except clock.BusyLoopError:
            self.trace.fail("no-busy-loop", "the operator keeps running and never waits")
        if self.trace.violation:
            raise self.trace.violation

    def until(self, condition, *, within, every=0.05):
        deadline = self.now + within
        while not condition():
            assert self.now < deadline, f"It did not happen within {within} s."
            self.advance(every)

    def start(self):
        """Begin a term, in a new process unless the last one only lost its Lease."""
        term = self._term = _Term()
        term.task = self.loop.create_task(self._lead(term))

    def stop(self, *, keep_catalog=False):
        """Crash, or lose the Lease. Neither calls back a request that has been sent."""
        if term := self._term:
            how = "loses its Lease" if keep_catalog else "crashes"
            self.trace.say("operator", how)
            self.oracle.end_term()
            term.over, self._term, self._countdown = True, None, None
            # A replica may find that its writes are refused before it is told to stop.
            self.loop.call_later(self._delay(0.2) if keep_catalog else 0, term.task.cancel)
        if self._watch and not keep_catalog:
            self._watch.close()
            self._replica = self._watch = None

    def restart(self, *, keep_catalog=False):
        self.stop(keep_catalog=keep_catalog)
        self.advance(SHORTEST_DOWNTIME)
        self.start()

    def after_steps(self, steps, action):
        """Call `action` after so many of the operator's steps. Sending a write is one, and so is
        the arrival of any reply, which are all the moments that anyone else can tell apart."""
        self._countdown = [steps, action]

    def kube_fault(self, action, resource="*", **options):
        self.trace.say("fault", f"Kubernetes: {action} {resource} {options or ''}")
        self.kube_faults.append(fault := KubeFault(action, resource, **options))
        return fault

    def heal(self):
        self.trace.say("fault", "all faults end")
        self.cloud.heal()
        self.kube_faults.clear()
        self._countdown = None

    def check_settled(self):
        """Leave the operator alone, and then require that all is right and stays so."""
        self.advance(_CONVERGENCE)
        settled.check(self.oracle)
        writes = self.writes
        self.advance(_SILENCE)
        if self.writes != writes:
            self.trace.fail("no-more-writes", f"{self.writes - writes} writes with nothing to do")
        self.advance(0)

    async def exchange(self, serve, *, is_write):
        """Have `serve` run when a request arrives. What it returns, or the error, is the reply."""
        reply = self.loop.create_future()

        def arrive():
            self.loop.call_later(self._delay(self.latency), answer, serve())

        def answer(outcome):
            if not reply.done():
                reply.set_result(outcome)
                self._count_step()

        self.loop.call_later(self._delay(self.latency), arrive)
        if is_write:
            self.writes += 1
            self._count_step()
        if isinstance(outcome := await reply, Exception):
            raise outcome
        return outcome

    def _count_step(self):
        if self._countdown:
            self._countdown[0] -= 1
            if self._countdown[0] <= 0:
                (_, action), self._countdown = self._countdown, None
                action()

    async def _lead(self, term):
        try:
            self.trace.say("operator", "leads again" if self._replica else "starts")
            if self._replica is None:
                self._replica = seams.Replica(self._flags)
                self.oracle.forget_view()
                handlers, heard = self._replica.handlers, self.oracle.hear
                self._watch = Watch(self.api, self.loop, self._next_watch_delay, handlers, heard)
            self._watch.catch_up()
            self.oracle.begin_term()
            await self._replica.publish(Client(self, term.check), term.check)
            self.trace.fail("no-exception", "the operator returned")
        except Exception:
            self.trace.fail("no-exception", traceback.format_exc())

    def _next_watch_delay(self):
        return self._delay(self.watch_delay)

    def _delay(self, most):
        """Mostly short, and now and then nearly `most`."""
        return 0.001 + most * self._random.random() ** 3

    def _take_logs(self):
        """The event loop reports an exception in a callback to asyncio's logger."""
        for logger in map(logging.getLogger, ("rollcall", "asyncio")):
            self._exit.enter_context(mock.patch.object(logger, "handlers", [self.trace]))
            self._exit.enter_context(mock.patch.object(logger, "propagate", False))
            self._exit.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.INFO)


class _Unjudged:
    """In place of the oracle, whose work on each write grows with the size of the world."""

    def __getattr__(self, name):
        return lambda *arguments: None
