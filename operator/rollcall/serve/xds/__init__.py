"""The Aggregated Discovery Service. `types` says what is served, and `stream` how."""

import rollcall.wire  # noqa: F401  (before gRPC loads)
