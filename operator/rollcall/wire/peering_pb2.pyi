from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Offer(_message.Message):
    __slots__ = ("heartbeat", "contract", "endpoints")
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    CONTRACT_FIELD_NUMBER: _ClassVar[int]
    ENDPOINTS_FIELD_NUMBER: _ClassVar[int]
    heartbeat: Heartbeat
    contract: Contract
    endpoints: Endpoints
    def __init__(self, heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., contract: _Optional[_Union[Contract, _Mapping]] = ..., endpoints: _Optional[_Union[Endpoints, _Mapping]] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("cluster", "cluster_uid", "session", "sequence", "view", "draining")
    class View(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CURRENT: _ClassVar[Heartbeat.View]
        STALE: _ClassVar[Heartbeat.View]
        TOO_STALE: _ClassVar[Heartbeat.View]
    CURRENT: Heartbeat.View
    STALE: Heartbeat.View
    TOO_STALE: Heartbeat.View
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_UID_FIELD_NUMBER: _ClassVar[int]
    SESSION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    cluster: str
    cluster_uid: str
    session: str
    sequence: int
    view: Heartbeat.View
    draining: bool
    def __init__(self, cluster: _Optional[str] = ..., cluster_uid: _Optional[str] = ..., session: _Optional[str] = ..., sequence: _Optional[int] = ..., view: _Optional[_Union[Heartbeat.View, str]] = ..., draining: _Optional[bool] = ...) -> None: ...

class Contract(_message.Message):
    __slots__ = ("ports", "digest", "since", "terms")
    class Port(_message.Message):
        __slots__ = ("name", "number", "protocol", "app_protocol")
        NAME_FIELD_NUMBER: _ClassVar[int]
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        PROTOCOL_FIELD_NUMBER: _ClassVar[int]
        APP_PROTOCOL_FIELD_NUMBER: _ClassVar[int]
        name: str
        number: int
        protocol: str
        app_protocol: str
        def __init__(self, name: _Optional[str] = ..., number: _Optional[int] = ..., protocol: _Optional[str] = ..., app_protocol: _Optional[str] = ...) -> None: ...
    class Terms(_message.Message):
        __slots__ = ("created", "headless", "affinity_timeout", "internal_traffic_policy", "traffic_distribution", "families", "labels", "annotations", "annotated")
        class LabelsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        class AnnotationsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        CREATED_FIELD_NUMBER: _ClassVar[int]
        HEADLESS_FIELD_NUMBER: _ClassVar[int]
        AFFINITY_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
        INTERNAL_TRAFFIC_POLICY_FIELD_NUMBER: _ClassVar[int]
        TRAFFIC_DISTRIBUTION_FIELD_NUMBER: _ClassVar[int]
        FAMILIES_FIELD_NUMBER: _ClassVar[int]
        LABELS_FIELD_NUMBER: _ClassVar[int]
        ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
        ANNOTATED_FIELD_NUMBER: _ClassVar[int]
        created: int
        headless: bool
        affinity_timeout: int
        internal_traffic_policy: str
        traffic_distribution: str
        families: _containers.RepeatedScalarFieldContainer[str]
        labels: _containers.ScalarMap[str, str]
        annotations: _containers.ScalarMap[str, str]
        annotated: bool
        def __init__(self, created: _Optional[int] = ..., headless: _Optional[bool] = ..., affinity_timeout: _Optional[int] = ..., internal_traffic_policy: _Optional[str] = ..., traffic_distribution: _Optional[str] = ..., families: _Optional[_Iterable[str]] = ..., labels: _Optional[_Mapping[str, str]] = ..., annotations: _Optional[_Mapping[str, str]] = ..., annotated: _Optional[bool] = ...) -> None: ...
    PORTS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    ports: _containers.RepeatedCompositeFieldContainer[Contract.Port]
    digest: str
    since: int
    terms: Contract.Terms
    def __init__(self, ports: _Optional[_Iterable[_Union[Contract.Port, _Mapping]]] = ..., digest: _Optional[str] = ..., since: _Optional[int] = ..., terms: _Optional[_Union[Contract.Terms, _Mapping]] = ...) -> None: ...

class Endpoints(_message.Message):
    __slots__ = ("digest", "ready", "unknown", "trigger")
    class Endpoint(_message.Message):
        __slots__ = ("uid", "addresses", "ports", "hostname", "region", "zone", "labels", "service_account")
        class LabelsEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        UID_FIELD_NUMBER: _ClassVar[int]
        ADDRESSES_FIELD_NUMBER: _ClassVar[int]
        PORTS_FIELD_NUMBER: _ClassVar[int]
        HOSTNAME_FIELD_NUMBER: _ClassVar[int]
        REGION_FIELD_NUMBER: _ClassVar[int]
        ZONE_FIELD_NUMBER: _ClassVar[int]
        LABELS_FIELD_NUMBER: _ClassVar[int]
        SERVICE_ACCOUNT_FIELD_NUMBER: _ClassVar[int]
        uid: str
        addresses: _containers.RepeatedScalarFieldContainer[str]
        ports: _containers.RepeatedScalarFieldContainer[int]
        hostname: str
        region: str
        zone: str
        labels: _containers.ScalarMap[str, str]
        service_account: str
        def __init__(self, uid: _Optional[str] = ..., addresses: _Optional[_Iterable[str]] = ..., ports: _Optional[_Iterable[int]] = ..., hostname: _Optional[str] = ..., region: _Optional[str] = ..., zone: _Optional[str] = ..., labels: _Optional[_Mapping[str, str]] = ..., service_account: _Optional[str] = ...) -> None: ...
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_FIELD_NUMBER: _ClassVar[int]
    TRIGGER_FIELD_NUMBER: _ClassVar[int]
    digest: str
    ready: _containers.RepeatedCompositeFieldContainer[Endpoints.Endpoint]
    unknown: bool
    trigger: int
    def __init__(self, digest: _Optional[str] = ..., ready: _Optional[_Iterable[_Union[Endpoints.Endpoint, _Mapping]]] = ..., unknown: _Optional[bool] = ..., trigger: _Optional[int] = ...) -> None: ...
