import time


def eventually(read, expected=True, timeout=30):
    """Wait until `read()` equals `expected`; if that is True, until it is truthy."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        actual = read()
        if actual == expected or (expected is True and actual):
            return actual
        if time.monotonic() > deadline:
            assert actual == expected, f"still so after {timeout} s"
        time.sleep(0.05)
