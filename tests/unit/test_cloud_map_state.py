"""How what is known of a service changes with each outcome."""

import pytest

from rollcall.clients.directory import NamespaceLookup
from rollcall.publish.cloudmap import actions
from rollcall.publish.cloudmap.ownership import Adoption
from rollcall.publish.cloudmap.record import DEPARTED
from rollcall.publish.cloudmap.state import HEALTH_DELAY, ServiceState
from tests.harness.planning import ACCOUNT, CUSTOM, IP, SERVICE, SETTLE, TARGET, Bench, registered


@pytest.fixture
def bench():
    """A listed, empty service, whose one source has a ready pod."""
    bench = Bench()
    bench.key = bench.source()
    bench.pod()
    return bench.open()


def is_there(bench):
    return IP in bench.state.instances and bench.state.instances[IP].observed is not None


@pytest.mark.parametrize(("later", "believed"), [(0, True), (SETTLE - 1, True), (SETTLE, False)])
def test_a_write_outranks_listings_for_a_settle_time(bench, later, believed):
    bench.succeed(bench.action())
    bench.now += later
    bench.list({})
    assert is_there(bench) is believed


def test_a_slow_listing_does_not_bring_back_what_was_deregistered_meanwhile(bench):
    bench.list({IP: registered()})
    listing = actions.ListInstances(SERVICE)
    bench.state.sent(listing, bench.now)
    bench.pod(ready=False)
    bench.succeed(bench.action())
    bench.now += 5 * SETTLE
    bench.plan()

    bench.state.succeeded(listing, {IP: registered()}, bench.now)

    assert not is_there(bench)
    bench.plan()
    assert bench.state.instances == {}


@pytest.mark.parametrize(
    ("code", "reason", "least", "most"),
    [
        ("InternalFailure", "CloudMapError", 0.4, 0.6),
        ("AccessDeniedException", "AccessDenied", 0.4, 0.6),
        ("DuplicateRequest", None, 0.4, 0.6),
        ("ResourceLimitExceeded", "QuotaExceeded", 48, 72),
    ],
)
def test_a_failure_is_retried_after_a_pause(bench, code, reason, least, most):
    bench.fail(bench.action(), code)
    retry = bench.state.retry_of(IP)
    assert (retry.problem and retry.problem.reason) == reason
    assert least <= bench.plan().steps[IP].due - bench.now <= most


def test_the_pause_grows_and_is_forgotten_with_the_action(bench):
    for _ in range(4):
        bench.fail(bench.action(), "InternalFailure")
    assert 3.2 <= bench.plan().steps[IP].due - bench.now <= 4.8
    bench.pod(ready=False)
    bench.plan()
    bench.pod()
    assert bench.due() == ["Register"]


def test_each_freed_place_wakes_one_registration(bench):
    ips = [IP, "10.0.0.2", "10.0.0.3"]
    for ip in ips:
        bench.pod(ip, ips=[ip])
        bench.fail(bench.action(ip), "ResourceLimitExceeded")
    bench.state.wake_for_quota(bench.plan().next_for_quota(2, [], bench.now))
    assert bench.due() == ["Register", "Register"]


@pytest.mark.parametrize(
    ("answers", "settle_times"),
    [([set()], 1), ([{"op"}, {"op"}, set()], 3), ([{"op"}, {"later"}], 2), ([None] * 6, 6)],
    ids=["none running", "a slow one", "a busy service", "denied"],
)
def test_after_a_lost_reply_a_source_stays_bound_until_a_listing_follows_the_operations(
    bench, answers, settle_times
):
    bench.lose_reply(bench.action())
    bench.delete_source(bench.key)
    bench.fail(bench.action(), "InstanceNotFound")
    bench.now += SETTLE / 10
    began = bench.now

    for running in answers:
        assert (bench.finished(), "ListOperations" in bench.due()) == ([], True)
        bench.succeed(actions.ListOperations(SERVICE), running)
        bench.now += SETTLE
        assert "ListInstances" in bench.due()
        bench.list({})

    assert bench.finished() == [bench.key]
    assert bench.now - began == settle_times * SETTLE


def test_one_sources_lost_reply_does_not_keep_another_bound(bench):
    other = bench.source("other", labels={"app": "other"})
    bench.lose_reply(bench.action())
    bench.delete_source(other)
    assert bench.finished() == [other]


@pytest.mark.parametrize(("later", "retried"), [(0, True), (SETTLE, False)])
def test_instance_not_found_means_not_yet_just_after_a_registration(bench, later, retried):
    bench.succeed(bench.action())
    bench.pod(ready=False)
    bench.now += later
    bench.fail(bench.action(), "InstanceNotFound")
    assert (bench.action() is not None) is retried


def test_instance_not_found_proves_nothing_after_a_registration_whose_reply_was_lost(bench):
    bench.lose_reply(bench.action())
    bench.pod(ready=False)
    bench.now += SETTLE
    bench.fail(bench.action(), "InstanceNotFound")
    assert isinstance(bench.action(), actions.Deregister)


@pytest.mark.parametrize(("later", "pending"), [(1, True), (SETTLE, False)])
def test_a_health_read_just_after_registering_again_may_be_of_the_old_instance(later, pending):
    bench = Bench()
    bench.source()
    bench.pod()
    bench.open({IP: registered(color="old")}, CUSTOM, {IP: True})
    for _ in ("Register", "SetHealth"):
        bench.succeed(bench.action())
    bench.now += later
    bench.succeed(actions.ReadHealth(CUSTOM), {IP: True})
    assert (bench.state.instances[IP].report is not None) is pending


def test_an_id_that_someone_else_has_taken_is_left_and_looked_at_again(bench):
    bench.state.precondition_failed(bench.action(), {"task": "ecs"}, bench.now)
    assert bench.due() == []
    bench.now += SETTLE
    assert bench.due() == ["ListInstances"]


def test_a_service_that_has_gone_is_looked_for_again_and_late_outcomes_are_ignored(bench):
    register = bench.action()
    bench.fail(actions.ListInstances(SERVICE), "ServiceNotFound")
    bench.succeed(register)
    assert (bench.state.instances, "Resolve" in bench.due()) == ({}, True)


@pytest.mark.parametrize(
    ("shown", "later", "pending", "sent_again"),
    [(False, 1, False, False), (True, 1, True, False), (True, 2 * HEALTH_DELAY, False, True)],
)
def test_a_health_report_is_pending_until_it_shows_or_is_given_up(
    shown, later, pending, sent_again
):
    bench = Bench()
    bench.source()
    bench.pod(ready=False)
    bench.open({IP: registered()}, CUSTOM, {IP: True})
    bench.succeed(bench.action())
    bench.now += later

    bench.succeed(actions.ReadHealth(CUSTOM), {IP: shown})

    assert (bench.state.instances[IP].report is not None) is pending
    assert (bench.action() is not None) is sent_again


def test_an_adoption_is_recorded_until_the_instance_has_real_marks(bench):
    unmarked = {"k8s.io/namespace": "shop", "k8s.io/pod": "web-0"}
    bench.list({IP: unmarked})
    bench.state.adopt({IP: Adoption(bench.key, "shop/web-0")})
    assert list(bench.state.record_for(TARGET).adopted) == [IP]

    bench.succeed(bench.action())

    assert not bench.state.record_for(TARGET).adopted
    bench.pod(ready=False)
    precondition = bench.action().precondition
    assert precondition.holds_for(unmarked), "a lagging read may still lack the marks"
    assert not precondition.holds_for(unmarked | {"k8s.io/pod": "someone-elses"})


def test_a_record_write_that_failed_is_made_again_even_if_nothing_seems_to_differ(bench):
    other = bench.source("other")
    bench.fail(bench.action(TARGET), "NoReply")
    bench.state.unbind(other, bench.now)
    assert bench.action(TARGET).record == bench.state.records[TARGET]


def test_a_source_that_says_retain_stays_bound_until_that_is_recorded(bench):
    bench.source(cloud_map={"deletionPolicy": "Retain"})
    bench.delete_source(bench.key)
    assert bench.finished() == []
    bench.save_record()
    assert bench.finished() == [bench.key]


@pytest.mark.parametrize(("uid", "retained_by"), [("web", set()), ("successor", {DEPARTED})])
def test_only_the_same_object_can_take_back_its_retain(bench, uid, retained_by):
    bench.source(cloud_map={"deletionPolicy": "Retain"})
    bench.source(uid=uid, created=1)
    assert bench.state.record_for(TARGET).retained_by == retained_by


@pytest.mark.parametrize(("accounts", "dropped"), [({ACCOUNT}, True), ({"arn:other"}, False)])
def test_a_record_goes_with_its_namespace_unless_that_may_be_out_of_sight(bench, accounts, dropped):
    record = bench.state.records[TARGET]._replace(sources={})
    bench.state = ServiceState(bench.state.key, bench.config)
    bench.state.inherit(record, bench.now)

    bench.succeed(bench.action(actions.Resolve), NamespaceLookup(None, "us-east-1", accounts))

    assert bench.due() == ["DropRecord"] * dropped
