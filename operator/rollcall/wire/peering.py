"""The names and limits that both ends of `peering.proto` go by."""

ADS = "envoy.service.discovery.v3.AggregatedDiscoveryService"
TYPE_URL = "type.googleapis.com/rollcall.peering.v1.Offer"
HEARTBEAT_PERIOD = 1.0

MAX_MESSAGE_BYTES = 32 * 2**20
MAX_EXPORT_BYTES = MAX_MESSAGE_BYTES - 4096
"""What is left for exports beside the envelope and the heartbeat."""
MAX_EXPORTS = 10_000
MAX_ENDPOINTS = 100_000
