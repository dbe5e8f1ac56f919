"""`rollcall run`, whose options are made from the fields of `Settings`."""

import gc
import inspect
import logging
from typing import Annotated, Any

import typer

from rollcall.model.problems import RollcallError
from rollcall.runtime import logs
from rollcall.runtime.settings import FLAGS, BadFlag, Flag, Settings

log = logging.getLogger(__name__)


def run(**given: Any) -> None:
    """Run the operator.

    Each flag is also an environment variable: --cluster-name is ROLLCALL_CLUSTER_NAME. Separate
    the values of a repeatable one with spaces.
    """
    try:
        settings = Settings.read(given)
    except BadFlag as error:
        raise typer.BadParameter(str(error), param_hint=error.flag) from error
    logs.configure(settings.log_level, settings.log_format)

    gc.disable()  # until the operator tunes it, since imports leave nothing to collect
    import uvloop

    from rollcall import app

    try:
        uvloop.run(app.run(settings))
    except* RollcallError as failures:
        log.error("%s", failures.exceptions[0])
        raise SystemExit(1) from None


def _parameter(name: str, flag: Flag) -> inspect.Parameter:
    option = typer.Option(
        help=flag.help,
        metavar=flag.metavar or None,
        envvar=f"ROLLCALL_{name.upper()}",
        show_envvar=False,
        show_default=flag.default not in (None, ()),
    )
    kinds: dict[type, Any] = {bool: bool, tuple: list[str] | None}
    kind = kinds.get(type(flag.default), str | None)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if flag.default == () else flag.default,
        annotation=Annotated[kind, option],
    )


_PARAMETERS = [_parameter(name, flag) for name, flag in FLAGS.items()]
run.__signature__ = inspect.Signature(_PARAMETERS)  # type: ignore[attr-defined]
run.__annotations__ = {parameter.name: parameter.annotation for parameter in _PARAMETERS}
