"""What the server and the printed bootstraps must agree on. It is plain JSON, with no protobuf."""

from rollcall.model.bodies import Body

OUTBOUND = "outbound"
"""The route configuration of an Envoy that takes calls to every name on one listener."""

DEFAULT_PORT = 80
"""What a name with no port means, since HTTP clients leave this one out."""

FROM_ADS = {"ads": {}, "resource_api_version": "V3"}

NO_LIMIT = 2**31 - 1

_PREVIOUS_HOSTS = "envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate"

DEFAULT_ACTION: Body = {
    "timeout": "0s",  # Envoy's own 15 s would end every stream and download that lasts longer
    # After these two failures no backend has acted on the request, so any method can go again.
    # gRPC ignores them, and does the same unasked.
    "retry_policy": {
        "retry_on": "connect-failure,refused-stream",
        "num_retries": 2,
        "retry_host_predicate": [
            {
                "name": "envoy.retry_host_predicates.previous_hosts",
                "typed_config": {"@type": f"type.googleapis.com/{_PREVIOUS_HOSTS}"},
            }
        ],
        "host_selection_retry_max_attempts": 5,
    },
}
