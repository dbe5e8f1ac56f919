"""Brings in the endpoints of peer clusters and of Cloud Map services, on every replica."""

import rollcall.wire  # noqa: F401  (before gRPC loads)
