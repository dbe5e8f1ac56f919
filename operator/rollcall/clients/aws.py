"""Paced, asynchronous calls to Cloud Map through boto3, with errors that name their fix."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from botocore import xform_name
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from rollcall.model.bodies import Body
from rollcall.model.problems import RollcallError
from rollcall.runtime import metrics
from rollcall.runtime.pacing import Limiter, Rate, backoff

CALLS_AT_ONCE = 12  # for each operation, so that none can starve another of threads
_THROTTLED_ATTEMPTS = 5
_THROTTLED = {"ThrottlingException", "Throttling", "RequestLimitExceeded", "THROTTLED_REQUEST"}
_ANSWERED_WITH_NOTHING = {
    "DeleteService",
    "GetInstancesHealthStatus",
    "UpdateInstanceCustomHealthStatus",
}
_DENIED = {"AccessDeniedException", "AccessDenied", "ACCESS_DENIED"}
_BAD_CREDENTIALS = {
    "UnrecognizedClientException",
    "InvalidSignatureException",
    "ExpiredTokenException",
    "EXPIRED_TOKEN",
}

AWS_REASONS = {
    "Throttled",
    "AccessDenied",
    "NoCredentials",
    "QuotaExceeded",
    "CloudMapUnreachable",
    "CloudMapError",
}

Proceed = Callable[[], Awaitable[None]]


class AwsError(RollcallError):
    def __init__(
        self, operation: str, code: str, detail: str, *, reply: Body | None = None
    ) -> None:
        reason, fix = _advise(operation, code)
        super().__init__(reason, f"{operation} failed with {code}: {detail.rstrip('.')}.{fix}")
        self.code = code
        self.reply = reply or {}
        status = self.reply.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        self.uncertain: bool = code == "NoReply" or status >= 500
        """The write may have taken effect all the same."""


def _advise(operation: str, code: str) -> tuple[str, str]:
    if code in _THROTTLED:
        return "Throttled", " Rollcall has slowed down, and will try again."
    if code in _DENIED:
        reads = operation.startswith(("Get", "List", "Discover"))
        also = "" if reads else ", and the Route 53 actions if the service uses Route 53,"
        return (
            "AccessDenied",
            f" Allow servicediscovery:{operation}{also} in Rollcall's IAM policy.",
        )
    if code == "NoCredentials" or code in _BAD_CREDENTIALS:
        return "NoCredentials", (
            " Give Rollcall valid AWS credentials: IRSA, EKS Pod Identity or the AWS_* variables."
        )
    if code == "ResourceLimitExceeded":
        return "QuotaExceeded", " Remove instances, or ask AWS to raise the quota."
    if code == "NamespaceNotFound":
        return "NamespaceNotFound", " If another account shares it, name it by its ARN."
    if code == "NoReply":
        return "CloudMapUnreachable", " Check the network path to Cloud Map, and the region."
    return "CloudMapError", ""


def _session(region: str | None = None) -> Any:
    import boto3  # which is large, and of no use until something asks for Cloud Map

    return boto3.Session(region_name=region)


def find_region() -> str:
    try:
        region = os.environ.get("AWS_REGION") or _session().region_name
    except BotoCoreError as error:
        raise RollcallError("NoRegion", f"Cannot read the AWS configuration: {error}.") from error
    if not region:
        raise RollcallError(
            "NoRegion",
            "No AWS region is set. Set AWS_REGION (aws.region in the chart), or turn Cloud Map "
            "off with --no-cloud-map.",
        )
    return str(region)


class Aws:
    """Each operation has a rate limit and threads of its own, so none waits behind another."""

    def __init__(
        self, region: str, rates: Mapping[str, Rate], before_send: Callable[[], None] = lambda: None
    ) -> None:
        self.region = region
        self._before_send = before_send
        self._limiters = {operation: Limiter(rate) for operation, rate in rates.items()}
        self._slots = {operation: asyncio.Semaphore(CALLS_AT_ONCE) for operation in rates}
        self._threads = ThreadPoolExecutor(CALLS_AT_ONCE * len(rates), "cloud-map")
        self._connecting = threading.Lock()
        self._client: Any = None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def call(self, operation: str, proceed: Proceed | None = None, /, **params: Any) -> Body:
        """`proceed` is awaited each time the call leaves the limiter, and may raise to stop it."""
        attempt = 1
        while True:
            try:
                return await self._attempt(operation, proceed, params)
            except AwsError as error:
                if error.code not in _THROTTLED or attempt == _THROTTLED_ATTEMPTS:
                    raise
            await asyncio.sleep(backoff(attempt, first=0.1))
            attempt += 1

    async def pages(self, operation: str, /, **params: Any) -> AsyncIterator[Body]:
        # Only a missing token ends a listing: a page can be empty and still have one.
        while True:
            page = await self.call(operation, MaxResults=100, **params)
            yield page
            if not page.get("NextToken"):
                return
            params["NextToken"] = page["NextToken"]

    def note_failure(self, operation: str, code: str) -> None:
        """Slow down if a call, or the operation that it started, has been throttled."""
        if code in _THROTTLED:
            self._limiters[operation].throttled()
            metrics.CLOUD_MAP_THROTTLES.labels(operation).inc()

    async def _attempt(self, operation: str, proceed: Proceed | None, params: Body) -> Body:
        limiter = self._limiters[operation]
        async with self._slots[operation]:
            await limiter.acquire()
            if proceed:
                await proceed()
            try:
                reply = await self._transmit(operation, params)
            except AwsError as error:
                metrics.CLOUD_MAP_CALLS.labels(operation, error.code).inc()
                self.note_failure(operation, error.code)
                raise
        metrics.CLOUD_MAP_CALLS.labels(operation, "success").inc()
        limiter.succeeded()
        return reply

    async def _transmit(self, operation: str, params: Body) -> Body:
        """Send one request. Cancelling this does not call back a request that has gone."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._send, operation, params)

    def _send(self, operation: str, params: Body) -> Body:
        try:
            reply: Body = getattr(self._connect(), xform_name(operation))(**params)
        except ClientError as error:
            details = error.response.get("Error", {})
            code, detail = details.get("Code") or "Unknown", details.get("Message") or "no detail"
            raise AwsError(operation, code, detail, reply=error.response) from error
        except NoCredentialsError as error:
            self._client = None  # a client looks for credentials only once
            raise AwsError(operation, "NoCredentials", str(error)) from error
        except RollcallError:
            raise
        except Exception as error:  # botocore's own, and its parsers' on a garbled reply
            raise AwsError(operation, "NoReply", str(error)) from error
        # A body that is not JSON, such as a proxy's page, is parsed as one with no fields.
        if reply.keys() <= {"ResponseMetadata"} and operation not in _ANSWERED_WITH_NOTHING:
            raise AwsError(operation, "NoReply", "the reply is not Cloud Map's")
        return reply

    def _connect(self) -> Any:
        with self._connecting:
            if self._client is None:
                self._client = self._new_client()
            return self._client

    def _new_client(self) -> Any:
        from botocore.config import Config

        # botocore must not retry: a retry has to pass the limiter and both checks again.
        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=5,
            read_timeout=15,
            max_pool_connections=CALLS_AT_ONCE * 4,
            user_agent_appid="rollcall",
        )
        client = _session(self.region).client("servicediscovery", config=config)
        client.meta.events.register("before-send", lambda **_: self._before_send())
        return client
