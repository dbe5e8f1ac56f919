"""The Cloud Map emulator, from outside."""

import requests

from rollcall.sandbox.discovery import Discovery

READS = ("Get", "List", "Discover")


class Emulator(Discovery):
    def __init__(self, url):
        super().__init__(url)
        self.url = url

    def control(self, method, path, **body):
        reply = requests.request(method, f"{self.url}/_emulator/{path}", json=body, timeout=10)
        assert reply.ok, reply.text
        return reply.json()

    def fault(self, action, **scope):
        self.control("POST", "faults", action=action, **scope)

    def heal(self):
        self.control("DELETE", "faults")

    def tune(self, **tuning):
        self.control("PUT", "tuning", **{"operation_delay": 0.05, "health_delay": 0.2, **tuning})

    def journal(self, prefix=""):
        return self.control("GET", f"journal?service={prefix}")

    def listed(self, operation, key, **request):
        pages = self.client.get_paginator(operation).paginate(**request)
        return [item for page in pages for item in page[key]]

    def namespace_id(self, name):
        [found] = [n for n in self.listed("list_namespaces", "Namespaces") if n["Name"] == name]
        return found["Id"]

    def services(self, namespace):
        filters = [{"Name": "NAMESPACE_ID", "Values": [self.namespace_id(namespace)]}]
        return {s["Name"]: s for s in self.listed("list_services", "Services", Filters=filters)}
