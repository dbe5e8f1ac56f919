from hypothesis import given, seed, settings
from hypothesis import strategies as st

from rollcall.catalog.store import Catalog
from rollcall.model.members import resolve
from rollcall.model.selectors import Selector
from rollcall.model.sources import SourceKey
from tests.harness.records import condition, node, pod, service, virtual_node

# Few names and values, so that objects collide: on names, on labels and on IPs.
keys, values = st.sampled_from(["app", "tier"]), st.sampled_from(["a", "b", ""])
labels = st.dictionaries(keys, values)
expressions = st.one_of(
    st.fixed_dictionaries(
        {
            "key": keys,
            "operator": st.sampled_from(["In", "NotIn"]),
            "values": st.lists(values, max_size=2),
        }
    ),
    st.fixed_dictionaries({"key": keys, "operator": st.sampled_from(["Exists", "DoesNotExist"])}),
)
selectors = st.none() | st.fixed_dictionaries(
    {"matchLabels": labels, "matchExpressions": st.lists(expressions, max_size=2)}
)
GATED = [
    condition("ContainersReady", True),
    condition("Ready", False, reason="ReadinessGatesNotReady"),
]


def identity(number):
    """Neighbouring numbers are incarnations of one name."""
    return {
        "name": f"n{number // 2 % 2}",
        "uid": f"u{number}",
        "namespace": f"ns{number // 4}",
        "created": number % 2,
    }


@st.composite
def events(draw):
    kind, number = (
        draw(st.sampled_from(["pod", "pod", "node", "source", "source"])),
        draw(st.integers(0, 5)),
    )
    number += draw(st.sampled_from([0, 6])) if kind == "source" else 0
    if draw(st.integers(0, 3)) == 0:
        return kind, f"u{number}", None
    if kind == "pod":
        state = draw(
            st.sampled_from(
                [{}, {"ready": False}, {"ips": ()}, {"phase": "Failed"}, {"conditions": GATED}]
            )
        )
        host = draw(st.sampled_from([None, "n0", "n1"]))
        record = pod(labels=draw(labels), node=host, **identity(number), **state)
    elif kind == "node":
        record = node(ready=draw(st.booleans()), zone=draw(values), **identity(number))
    elif number >= 6:
        named = draw(st.lists(st.sampled_from(["virtualnode/n0", "virtualnode/n1"]), max_size=2))
        options = {"annotations": {"backends": ",".join(named)}, "selector": None} if named else {}
        record = service(
            **identity(number - 6) | {"uid": f"u{number}"}, **options or {"selector": draw(labels)}
        )
    else:
        record = virtual_node(podSelector=draw(selectors), **identity(number))
    return kind, f"u{number}", record


def from_scratch(world):
    def newest(records, name):
        return {name(r): r for r in sorted(records, key=lambda r: (r.created, r.uid))}

    nodes = newest(world["node"].values(), lambda record: record.name)
    sources = newest((source for source, _ in world["source"].values()), lambda record: record.key)

    def members(key, source):
        named = getattr(source, "annotations", {}).get("backends", "")
        backends = (SourceKey("virtualnode", key.namespace, name[-2:]) for name in named.split(","))
        selectors = [sources[each].selector for each in (key, *backends) if each in sources]
        return {
            uid: resolve(each, nodes.get(each.node))
            for uid, each in world["pod"].items()
            if each.namespace == key.namespace
            and any(selector.matches(each.labels) for selector in selectors if selector is not None)
        }

    return {key: (source.uid, members(key, source)) for key, source in sources.items()}


def apply(catalog, world, kind, uid, record):
    world[kind].pop(uid, None)
    if record is None:
        getattr(catalog, f"drop_{kind}")(uid)
    else:
        world[kind][uid] = record
        getattr(catalog, f"put_{kind}")(*(record if kind == "source" else [record]))


@seed(20261225)
@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(events(), min_size=15, max_size=60))
def test_after_any_events_it_equals_a_catalog_computed_from_scratch(history):
    catalog, world, before = Catalog(), {"pod": {}, "node": {}, "source": {}}, {}
    for event in history:
        announced = set()
        with catalog.entry_changed.subscribed(announced.add):
            apply(catalog, world, *event)
        after = from_scratch(world)
        assert {key: (e.source.uid, e.members) for key, e in catalog.entries.items()} == after
        changed = {key for key in before | after if before.get(key) != after.get(key)}
        assert announced >= changed
        if event[0] != "source":  # and then no other entry is recomputed
            assert all(catalog.entries[key].source.selector_invalid for key in announced - changed)
        assert catalog.unready_nodes == {n.name for n in catalog.nodes.values() if not n.ready}
        before = after


def test_a_new_pod_is_matched_against_few_selectors_however_many_share_a_label(monkeypatch):
    catalog, asked = Catalog(), []
    for number in range(500):
        catalog.put_source(
            *virtual_node(f"s{number}", labels={"a-team": "shop", "app": f"a{number}"})
        )
    matches = Selector.matches
    monkeypatch.setattr(Selector, "matches", lambda *args: asked.append(1) or matches(*args))

    subject = pod(labels={"a-team": "shop", "app": "a250"})
    catalog.put_pod(subject)

    assert [key.name for key in catalog.selected_by(subject)] == ["s250"]
    assert len(asked) <= 2


def test_a_mistake_in_a_backends_cloud_map_settings_costs_it_no_member():
    catalog = Catalog()
    catalog.put_pod(subject := pod())
    catalog.put_source(
        *service("front", selector=None, annotations={"backends": "virtualnode/web"})
    )

    catalog.put_source(*virtual_node(cloud_map={"podLabels": ["not a label"]}))

    assert {key.name for key in catalog.selected_by(subject)} == {"front", "web"}
    assert [key.name for key, entry in catalog.entries.items() if entry.source.problem] == ["web"]
