import dns.message
import dns.query
import dns.rcode
import dns.rdatatype


def ask(port, name, kind="A", *, tcp=False, host="127.0.0.1", timeout=5, **options):
    send = dns.query.tcp if tcp else dns.query.udp
    return send(dns.message.make_query(name, kind, **options), host, port=port, timeout=timeout)


def gist(reply):
    """The rcode, and the answers in order. Of an SRV record, its port and target."""

    def text(record):
        return (
            f"{record.port} {record.target}" if record.rdtype == dns.rdatatype.SRV else str(record)
        )

    return dns.rcode.to_text(reply.rcode()), sorted(
        text(record) for each in reply.answer for record in each
    )
