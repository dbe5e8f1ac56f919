"""The protos and the TLS that gRPC servers and clients share."""

import os

# Read when gRPC loads. Every child of ours execs at once, and gRPC would warn about each.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
# It would print each failed handshake, outside our log's format.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
