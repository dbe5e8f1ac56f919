"""Logs on standard error, as text or as one JSON object a line."""

import json
import logging

from rollcall.model.bodies import format_time


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        # Messages quote users' text, which must not be able to forge a line.
        message = record.message.replace("\r", "\\r").replace("\n", "\\n")
        return f"{format_time(record.created, 'milliseconds')} {record.levelname:<7} {message}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(record.created, "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        line |= getattr(record, "fields", {})
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Leave out the tracebacks that libraries log when the other end has merely hung up.

    uvloop logs one for a TLS connection that closed while it was being read. The request that
    was using it fails, and is reported and retried like any other. gRPC logs one for an xDS
    client that left just as its stream's final status was being sent.
    """
    error = record.exc_info[1] if record.exc_info else None
    return not (
        str(error).endswith("the handler is closed") or type(error).__name__ == "ExecuteBatchError"
    )


def configure(level: str, style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if style == "json" else _Text())
    # Libraries stay at WARNING: below it Kopf logs every event, and botocore logs credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for library in ("asyncio", "grpc._cython.cygrpc"):
        logging.getLogger(library).addFilter(_is_worth_logging)
    logging.getLogger("rollcall").setLevel(level.upper())
