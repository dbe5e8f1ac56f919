import logging

from grpc._cython import cygrpc

from rollcall.runtime.logs import _is_worth_logging


def test_only_the_traceback_for_a_connection_that_closed_is_left_out(caplog):
    log = logging.getLogger("tests.loop")
    log.addFilter(_is_worth_logging)
    closed = "unable to perform operation on <TCPTransport closed=True>; the handler is closed"

    log.error("closed", exc_info=RuntimeError(closed))
    log.error("hung up", exc_info=cygrpc.ExecuteBatchError('Failed "execute_batch"'))
    log.error("a real fault", exc_info=RuntimeError("something else"))
    log.error("no traceback")

    assert caplog.messages == ["a real fault", "no traceback"]
