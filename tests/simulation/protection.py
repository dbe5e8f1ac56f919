"""The oracle's view of make before break and of protection."""

from collections import defaultdict

from tests.simulation.spec import State

_LASTING_FAULTS = "AccessDeniedException", "ResourceLimitExceeded"


class Protection:
    def __init__(self, history):
        self.certain = defaultdict(set)
        """By a service's name: the keys of the sources that the operator knows to be protected."""
        self.possible = set()
        """The keys of those that it may take to be, since the last release of them all."""
        self.ever_in = set()
        """The services that such a source has named, which need never be deleted."""
        self._history = history
        self._default = history.flags.get("protect_by_default", False)
        self._since = {}
        self._released = set()

    def note_written(self, source, *, crd_is_going):
        key = str(source)
        if source.protect or self._default or crd_is_going:
            self.note_possible(key)
        elif key in self.possible:
            self.ever_in.add(source.service)

    def note_possible(self, key):
        self.possible.add(key)
        self.ever_in.update(self._history.ever_named[key])

    def note_release(self, key):
        """When the operator hears of it, and how long it lasts, is not known until all is calm."""
        self._released.add(key)
        for keys in self.certain.values():
            keys.discard(key)

    def note_calm(self):
        self._released.clear()

    def observe(self, source, *, recorded_by):
        """Protection is certain once the operator has had the time and the means to record it."""
        key, name = str(source), source.service
        protected = self._default if source.protect is None else source.protect
        if source.protect is False:
            for keys in self.certain.values():
                keys.discard(key)
        elif not protected and name:
            self.certain[name].discard(key)
        if not (protected and source.active and name in self._history.recorded):
            self._since.pop(source.uid, None)
        elif self._since.setdefault(source.uid, (name, self._history.now))[0] != name:
            del self._since[source.uid]
        elif recorded_by(self._since[source.uid][1]) and key not in self._released:
            self.certain[name].add(key)

    def forget_departed(self, view):
        """A source with no instance left in a service that it does not name is done with it."""
        history = self._history
        for name, keys in self.certain.items():
            owners = {history.owner(name, ip) for ip in history.cloud.instances(name)}
            keys &= owners | set(map(str, view.naming(name)))

    def why_protected(self, view, name, ip):
        """Why a deregistration goes against protection."""
        history = self._history
        key, pod = history.owner(name, ip), self.live_pod(view, name, ip)
        if not (pod and key in self.certain[name] and history.is_known(name, ip)):
            return None
        if any(self._may_look_healthy(view, name, other) for other in self._others(name, ip)):
            return None
        if self._may_be_giving_way(name, ip):
            return None
        return f"{pod} of the protected {key} is being withdrawn from {name}, which has no other"

    def why_awaited(self, view, name, ip):
        """Why a deregistration breaks before it makes."""
        history = self._history
        source, pod = view.source(history.owner(name, ip)), self.live_pod(view, name, ip)
        if not (pod and source in view.naming(name) and self._is_plain(name)):
            return None
        present = history.cloud.instances(name)
        missing = {each.ip for each in view.members(source)} - present.keys()
        staying = [
            other
            for other in present.keys() - {ip}
            if history.owner(name, other) == str(source)
            and self.live_pod(view, name, other)
            and not self.is_wanted(view, name, other)
            and not history.is_being_removed(name, other)
        ]
        if len(staying) >= len(missing) or not history.is_known(name, ip):
            return None
        return f"{pod} of {source} leaves {name} while {sorted(missing)} have yet to come"

    def live_pod(self, view, name, ip, states=(State.REGISTRABLE,)):
        """The pod that an instance stands for, if it is in one of these states."""
        attributes = self._history.cloud.instances(name)[ip].attributes
        is_mesh = (self._history.owner(name, ip) or "").startswith("appmesh")
        named = [pod for pod in view.pods_at(ip) if pod.is_named_in(attributes)]
        return next((p for p in named if view.state(p, honours_gates=not is_mesh) in states), None)

    def is_wanted(self, view, name, ip):
        return any(pod.ip == ip for each in view.naming(name) for pod in view.members(each))

    def _may_be_giving_way(self, name, ip):
        """At a quota one has to go for its successor to come, but never the last."""
        history = self._history
        calls = (call for call in history.cloud.journal if call.service == name)
        staying = (
            each for each in self._others(name, ip) if not history.is_being_removed(name, each)
        )
        return any(call.result == "ResourceLimitExceeded" for call in calls) and any(staying)

    def _others(self, name, ip):
        history = self._history
        unseen = {other for service, other in history.unseen if service == name and other}
        return {*history.cloud.instances(name), *unseen} - {ip}

    def _may_look_healthy(self, view, name, ip):
        history = self._history
        if (name, ip) in history.unseen or history.owner(name, ip) in map(str, view.paused):
            return True
        owner = history.owner(name, ip)
        for source in (each for each in view.sources if name in history.ever_named[str(each)]):
            follows = source.active and (source.service == name or owner == str(source))
            pods = [p for p in view.pods_at(ip) if view.state(p, source) is State.REGISTRABLE]
            # One that has just moved away is frozen until its record says so.
            frozen = owner == str(source) and source.service != name and source.active
            frozen |= owner == str(source) and source.frozen
            if any(frozen or (follows and source.selects(pod)) for pod in pods):
                return owner is not None
        return False

    def _is_plain(self, name):
        """Whether nothing but a passing fault can have kept a pod out of the service."""
        history = self._history
        calls = history.cloud.journal
        has_lasting_fault = any(call.result in _LASTING_FAULTS for call in calls)
        is_unseen = any(service == name for service, _ in history.unseen)
        return not (has_lasting_fault or is_unseen or name in history.ever_shared)
