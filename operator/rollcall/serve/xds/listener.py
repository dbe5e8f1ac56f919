"""A socket that xDS is served on, and its TLS."""

import socket

import grpc

from rollcall.model.problems import RollcallError
from rollcall.runtime import metrics
from rollcall.runtime.http import cannot_listen
from rollcall.runtime.settings import XdsListener
from rollcall.serve.xds.limits import MAX_REQUEST_BYTES
from rollcall.wire.tls import Certificates

_OPTIONS = {
    "grpc.so_reuseport": 0,  # or a second process would silently take half of the clients
    "grpc.max_receive_message_length": MAX_REQUEST_BYTES,
    "grpc.keepalive_time_ms": 30_000,
    "grpc.keepalive_timeout_ms": 20_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.http2.min_ping_interval_without_data_ms": 4_000,
    "grpc.keepalive_permit_without_calls": 1,
    # By default gRPC turns streams away once 1,000 wait, as they do when a replica has died.
    "grpc.server.max_pending_requests": 10_000,
    "grpc.server.max_pending_requests_hard_limit": 10_000,
}


def certificates_for(listener: XdsListener) -> Certificates | None:
    """Load a listener's certificates, or return None if it may serve plaintext."""
    if listener.cert and listener.key:
        return Certificates(listener.cert, listener.key, listener.ca, metrics.count_tls_reload)
    flags, values = listener.flags, "xdsExtra" if listener.is_extra else "xds"
    both = f"{flags}-tls-cert and {flags}-tls-key"
    if listener.cert or listener.key or listener.ca:
        raise RollcallError("BadCertificate", f"TLS needs both {both}.")
    if not (listener.address.is_loopback or listener.plaintext):
        raise RollcallError(
            "Plaintext",
            f"Anyone who can reach {listener.address} could read or forge xDS. Give {both} "
            f"({values}.tlsSecret in the chart), or accept that with {flags}-plaintext.",
        )
    return None


def bound_server(listener: XdsListener, certificates: Certificates | None) -> grpc.aio.Server:
    server, address = grpc.aio.server(options=list(_OPTIONS.items())), listener.address
    target = str(address._replace(host=address.host or "::"))
    try:
        # gRPC would say only that it failed.
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        socket.create_server(address, family=family).close()
        if certificates:
            server.add_secure_port(target, _credentials(certificates))
        else:
            server.add_insecure_port(target)
    except OSError as error:
        raise cannot_listen(address, f"{listener.flags}-listen", error) from error
    except RuntimeError as error:
        raise RollcallError("CannotListen", f"Cannot serve xDS on {address}: {error}") from error
    return server


def _credentials(certificates: Certificates) -> grpc.ServerCredentials:
    def current() -> grpc.ServerCertificateConfiguration:
        chain, key, authorities = certificates.pems
        return grpc.ssl_server_certificate_configuration([(key, chain)], authorities)

    def before_handshake() -> grpc.ServerCertificateConfiguration | None:
        return current() if certificates.refresh() else None

    mutual = certificates.pems.authorities is not None
    return grpc.dynamic_ssl_server_credentials(current(), before_handshake, mutual)  # type: ignore[arg-type]
