"""Cloud Map namespaces beside the one that each space has."""


def create_zone(space):
    """Create a private DNS namespace for the space, and return its name."""
    name, emulator = f"{space.name}.example", space.emulator
    emulator.finish(emulator.client.create_private_dns_namespace(Name=name, Vpc="vpc-1"))
    return name


def namespace_arn(space, name):
    found = space.emulator.client.get_namespace(Id=space.emulator.namespace_id(name))
    return found["Namespace"]["Arn"]


def dns_records(space, zone):
    """The DNS records of each service in the zone, by the service's name."""
    services = space.emulator.services(zone)
    return {name: service["DnsConfig"]["DnsRecords"] for name, service in services.items()}
