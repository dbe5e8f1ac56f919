"""The boto3 client for Cloud Map, with credentials that are known to be there.

botocore fetches credentials in the middle of a call. A refusal by STS would then read as Cloud
Map's own, and an agent that is away as a write whose reply was lost. So they are fetched first.
"""

import asyncio
import math
import os
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache
from typing import Any, NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from rollcall.model.problems import RollcallError
from rollcall.runtime.pacing import now

FETCH_TIMEOUT = 20.0
_MIN_AGE = 2.0  # however many calls fail, credentials are fetched no oftener than this
# With under ten minutes left, botocore can make a call wait for a renewal, and fail with it.
_RENEW_BEFORE = 630.0
_AGENT = "the EKS Pod Identity agent, or another container credentials endpoint"
_PROVIDERS = {
    "assume-role": "STS",
    "assume-role-with-web-identity": "STS",
    "container-role": _AGENT,
    "custom-process": "the profile's credential_process",
    "iam-role": "the instance metadata service",
    "sso": "IAM Identity Center",
}


class CredentialsError(Exception):
    """There are no credentials to sign with, so nothing has been sent."""


class _Login(NamedTuple):
    client: Any
    credentials: Any

    @property
    def needs_renewal(self) -> bool:
        refresh_needed = getattr(self.credentials, "refresh_needed", None)
        return bool(refresh_needed and refresh_needed(_RENEW_BEFORE))


class AwsLogin:
    def __init__(
        self, region: str, threads: Executor, before_send: Callable[[], None], *, connections: int
    ) -> None:
        self._region = region
        self._threads = threads
        self._before_send = before_send
        self._connections = connections
        self._login: _Login | None = None
        self._fetch: asyncio.Future[_Login] | None = None
        self._fetch_began = -math.inf

    async def client(self) -> Any:
        """Return a client that can sign at once. Raises CredentialsError."""
        if self._login and not self._login.needs_renewal:
            return self._login.client
        if self._fetch is None or (self._fetch.done() and now() - self._fetch_began > _MIN_AGE):
            loop, self._fetch_began = asyncio.get_running_loop(), now()
            self._fetch = loop.run_in_executor(self._threads, self._log_in, self._login)
            # Every caller may have given up by the time that it fails.
            self._fetch.add_done_callback(lambda fetch: fetch.cancelled() or fetch.exception())
        fetch = self._fetch
        await asyncio.wait([fetch], timeout=max(self._fetch_began + FETCH_TIMEOUT - now(), 0))
        if not fetch.done():
            raise CredentialsError(f"fetching credentials has taken over {FETCH_TIMEOUT:g} s")
        if error := fetch.exception():
            self._login = None  # so that the next try reads the configuration again
            raise error.with_traceback(None)
        self._login = fetch.result()
        return self._login.client

    def refused(self) -> None:
        """Look for credentials afresh, since a file is read only once for each client."""
        self._login = None

    def _log_in(self, before: _Login | None) -> _Login:
        credentials = before.credentials if before else None
        try:
            if before:
                before.credentials.get_frozen_credentials()
                return before
            session = _session(self._region)
            if (credentials := session.get_credentials()) is None:
                raise CredentialsError("no credentials were found")
            credentials.get_frozen_credentials()
            return _Login(self._new_client(session), credentials)
        except CredentialsError:
            raise
        except Exception as error:  # botocore lets file, JSON and key errors through
            raise CredentialsError(_explain(error, credentials)) from error

    def _new_client(self, session: Any) -> Any:
        from botocore.config import Config

        # botocore must not retry: a retry has to pass the limiter and both checks again.
        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=5,
            read_timeout=15,
            max_pool_connections=self._connections,
            user_agent_appid="rollcall",
        )
        client = session.client("servicediscovery", config=config)
        client.meta.events.register("before-send", lambda **_: self._before_send())
        return client


@cache
def known_regions() -> frozenset[str]:
    session = _session()
    return frozenset(
        region
        for partition in session.get_available_partitions()
        for region in session.get_available_regions("servicediscovery", partition)
    )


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


def _session(region: str | None = None) -> Any:
    # These are large, and of no use until something asks for Cloud Map.
    import boto3
    import botocore.session
    from botocore.config import Config

    # This is for the clients that fetch credentials, which would otherwise wait for minutes.
    quick = Config(connect_timeout=3, read_timeout=5, retries={"total_max_attempts": 2})
    core = botocore.session.get_session()
    core.set_default_client_config(quick)
    return boto3.Session(botocore_session=core, region_name=region)


def _explain(error: Exception, credentials: Any) -> str:
    if isinstance(error, ClientError) and error.operation_name.startswith("AssumeRole"):
        return f"STS did not give out credentials, so check the role's trust policy. {error}"
    method = credentials.method if credentials else getattr(error, "kwargs", {}).get("provider")
    provider = _PROVIDERS.get(str(method), "the AWS configuration")
    return f"cannot get credentials from {provider}. {error}"
