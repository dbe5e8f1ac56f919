"""Which ports Istio can be told of, and as what."""

from rollcall.model.contracts import ContractPort

_TLS = {"https": "HTTPS", "kubernetes.io/wss": "HTTPS", "tls": "TLS"}


def istio_protocol(port: ContractPort) -> str | None:
    """Return a TCP port's protocol in Istio's words, or None if it is plain TCP.

    Our entries have no address, so sidecars tell their connections apart only by a Host header or
    by SNI. Plain TCP has neither, and would capture every connection to that port number.
    """
    if port.protocol != "tcp":
        return port.protocol.upper()
    # A listener that states no protocol has "tcp", so its name still counts.
    said = port.app_protocol.lower()
    return _TLS.get(port.name.partition("-")[0] if said in ("", "tcp") else said)
