"""Paced, asynchronous calls to Cloud Map through boto3, with errors that name their fix."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from botocore import xform_name
from botocore.exceptions import ClientError

from rollcall.clients.aws_login import AwsLogin, CredentialsError, known_regions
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
        if operation == "CreateService":
            also = f", and TagResource with --cloud-map-tag{also}"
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


class Aws:
    """Each operation has a rate limit and threads of its own, so none waits behind another."""

    def __init__(
        self, region: str, rates: Mapping[str, Rate], before_send: Callable[[], None] = lambda: None
    ) -> None:
        self.region = region
        self._rates, self._before_send = rates, before_send
        self._other_regions: dict[str, Aws] = {}
        self._limiters = {operation: Limiter(rate) for operation, rate in rates.items()}
        self._slots = {operation: asyncio.Semaphore(CALLS_AT_ONCE) for operation in rates}
        calls = CALLS_AT_ONCE * len(rates)
        self._threads = ThreadPoolExecutor(calls, "cloud-map")
        self._login = AwsLogin(region, self._threads, before_send, connections=calls)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for each in self._other_regions.values():
            each.close()

    def in_region(self, region: str) -> "Aws":
        """Return the client for a region, which has limits of its own. Empty means this one."""
        if region in ("", self.region):
            return self
        if region not in self._other_regions:
            if region not in known_regions():  # or a user could have us make any number of clients
                raise RollcallError(
                    "NamespaceNotFound",
                    f"{region[:40]!r} is not one of Cloud Map's regions. Check the ARN.",
                )
            self._other_regions[region] = type(self)(region, self._rates, self._before_send)
        return self._other_regions[region]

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
        try:
            client = await self._login.client()
            return await loop.run_in_executor(self._threads, self._send, client, operation, params)
        except CredentialsError as error:
            raise AwsError(operation, "NoCredentials", str(error)) from error
        except AwsError as error:
            if error.code in _BAD_CREDENTIALS:
                self._login.refused()
            raise

    def _send(self, client: Any, operation: str, params: Body) -> Body:
        try:
            reply: Body = getattr(client, xform_name(operation))(**params)
        except ClientError as error:
            details = error.response.get("Error", {})
            code, detail = details.get("Code") or "Unknown", details.get("Message") or "no detail"
            raise AwsError(operation, code, detail, reply=error.response) from error
        except RollcallError:
            raise
        except Exception as error:  # botocore's own, and its parsers' on a garbled reply
            raise AwsError(operation, "NoReply", str(error)) from error
        # A body that is not JSON, such as a proxy's page, is parsed as one with no fields.
        if reply.keys() <= {"ResponseMetadata"} and operation not in _ANSWERED_WITH_NOTHING:
            raise AwsError(operation, "NoReply", "the reply is not Cloud Map's")
        return reply
