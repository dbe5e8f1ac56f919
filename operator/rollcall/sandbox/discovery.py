"""Reading the emulator the way that an application reads Cloud Map."""

import os
import time
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from rollcall.model.bodies import Body
from rollcall.model.problems import RollcallError
from rollcall.sandbox.kubelet import REGION


class Discovery:
    def __init__(self, endpoint: str) -> None:
        # Nothing of the user's AWS set-up may apply: not even a profile that does not exist.
        session = boto3.Session(botocore_session=_bare_session())
        self.client: Any = session.client(
            "servicediscovery",
            endpoint_url=endpoint,
            region_name=REGION,
            aws_access_key_id="sandbox",
            aws_secret_access_key="sandbox",
            config=Config(inject_host_prefix=False, proxies={}, retries={"total_max_attempts": 1}),
        )

    def create_namespace(self, name: str) -> None:
        self.finish(self.client.create_http_namespace(Name=name))

    def finish(self, reply: Body) -> Body:
        while True:
            operation: Body = self.client.get_operation(OperationId=reply["OperationId"])[
                "Operation"
            ]
            if operation["Status"] in ("SUCCESS", "FAIL"):
                return operation
            time.sleep(0.05)

    def instances(self, namespace: str, service: str, **options: object) -> dict[str, Body]:
        """Return each instance's attributes, by ID. A missing service has no instances."""
        try:
            reply = self.client.discover_instances(
                NamespaceName=namespace, ServiceName=service, MaxResults=1000, **options
            )
        except (BotoCoreError, ClientError) as error:
            if isinstance(error, self.client.exceptions.ServiceNotFound):
                return {}
            raise RollcallError("CloudMapError", str(error)) from error
        return {each["InstanceId"]: each["Attributes"] for each in reply["Instances"]}


def _bare_session() -> Any:
    unset = (None, None, None, None)
    return botocore.session.Session(
        session_vars={"profile": unset, "config_file": (None, None, os.devnull, None)}
    )


def describe_instances(instances: dict[str, Body]) -> str:
    columns = ("AWS_INSTANCE_PORT", "AVAILABILITY_ZONE", "k8s.io/pod")
    lines = [
        f"  {instance_id:<15} " + "  ".join(attributes.get(key, "-") for key in columns)
        for instance_id, attributes in sorted(instances.items())
    ]
    return "\n".join(lines) or "  no instances"
