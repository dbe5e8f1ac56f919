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
    """Leave out uvloop's traceback for a TLS connection that closed while it was being read.

    The request that was using it fails, and is reported and retried like any other.
    """
    return not (record.exc_info and str(record.exc_info[1]).endswith("the handler is closed"))


def configure(level: str, style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if style == "json" else _Text())
    # Libraries stay at WARNING: below it Kopf logs every event, and botocore logs credentials.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("asyncio").addFilter(_is_worth_logging)
    logging.getLogger("rollcall").setLevel(level.upper())
