"""A restart with 2,000 services, at the default rate limits. It is too slow for `make unit`."""

from tests.simulation.cluster import Manifest
from tests.simulation.names import DNS_NAMESPACE
from tests.simulation.world import Simulation


def source(number):
    name = f"s{number}"
    return Manifest(name, app=name, service=f"{DNS_NAMESPACE}/{name}")


def add_workload(sim, number):
    sim.cluster.add_pod(f"pod-{number}", f"10.0.{number // 250}.{number % 250}", app=f"s{number}")
    sim.cluster.apply(source(number))


def test_services_with_changes_go_before_routine_work():
    with Simulation(judged=False) as sim:
        sim.cloud.tuning.instances_per_namespace = 5000
        for number in range(2000):
            add_workload(sim, number)
        sim.start()
        sim.until(lambda: len(sim.cloud.calls("RegisterInstance")) >= 2000, within=900, every=10)
        sim.advance(30)
        assert {sim.cluster.reason(source(number)) for number in range(2000)} == {"Synced"}

        sim.restart()
        sim.advance(0.1)
        killed, deleted, added = range(99, 2000, 100), 1950, 2000
        for number in killed:
            sim.cluster.remove_pod(f"pod-{number}")
        sim.cluster.delete(source(deleted))
        add_workload(sim, added)
        sim.advance(4.9)

        def count(number):
            return len(sim.cloud.instances(source(number).service))

        found = {"killed": sum(map(count, killed)), "deleted": count(deleted), "new": count(added)}
        assert found == {"killed": 0, "deleted": 0, "new": 1}
