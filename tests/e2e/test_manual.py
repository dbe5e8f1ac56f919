"""The commands of the tutorial and the README work, and print what those pages show.

Every command in an `sh` or `console` block must succeed, except for `make`, which other tests
cover. One in a `console` block must also print the lines that follow it, in any order, and no
others unless one of them is `...`.
"""

import contextlib
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pytest
from markdown_it import MarkdownIt

from rollcall.sandbox.processes import free_ports
from rollcall.sandbox.sandbox import ROLLCALL
from tests.harness.cluster import ROOT

# What differs from one run to the next.
VARYING = {
    "POD": r"\b(web|api)-\w{5,10}-\w{5}\b",
    "IP": r"\b198\.18\.\d+\.\d+",
    "NODE": r"\bnode-\d",
    "ZONE": r"\bus-east-1[a-c]",
    "AGE": r"\b(\d+m)?\d+s\b",
    "SOME": r"\b\d\d?(?= (blue|green)$)",
}


def steps_of(text):
    """Yield each command, with the lines that it is shown to print."""
    for block in MarkdownIt().parse(text):
        if block.info == "sh":
            for command in block.content.replace("\\\n", "").splitlines():
                if not command.startswith("make "):
                    yield command, ["..."]
        elif block.info == "console":
            for step in re.split(r"^\$ ", block.content.replace("\\\n", ""), flags=re.M)[1:]:
                command, *shown = step.splitlines()
                while command.count('"') % 2:  # a quoted argument goes on in the next line
                    command += "\n" + shown.pop(0)
                yield command, shown


def stable(lines):
    """Count the lines, without their spacing and whatever varies."""
    for name, pattern in VARYING.items():
        lines = [re.sub(pattern, name, line) for line in lines]
    return Counter(" ".join(line.split()) for line in lines if line.strip() not in ("", "..."))


@pytest.fixture
def checkout(tmp_path):
    """A folder with what the commands use of a checkout, so that they leave nothing in ours."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / ".venv").symlink_to(sys.prefix)
    return tmp_path


@pytest.fixture
def dns_port(checkout):
    """Runs the sandbox, and gives the port that it prints for DNS."""
    command = [*ROLLCALL, "sandbox", "up", "--dir", checkout / ".sandbox"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            printed = ""
            while "Ready." not in printed:
                line = sandbox.stdout.readline()
                assert line, f"The sandbox ended after printing: {printed}"
                printed += line
            yield re.search(r"It answers DNS: .* -p (\d+)", printed)[1]
        finally:
            sandbox.send_signal(signal.SIGINT)


def follow(text, checkout):
    """Run a page's commands in one shell, as its reader would, and check what each prints."""
    steps = list(steps_of(text))
    assert steps
    logs = [checkout / f"step-{number}.log" for number in range(len(steps))]
    script = [
        f"{{ {command}\n}} > {log.name} 2>&1" for (command, _), log in zip(steps, logs, strict=True)
    ]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    bash = ["bash", "-e", "-o", "pipefail", "-c", "\n".join(script)]
    with subprocess.Popen(bash, cwd=checkout, env=environment, start_new_session=True) as shell:
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                shell.wait(180)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # with the servers in its background

    outputs = [log.read_text() for log in logs if log.exists()]
    for (command, _), output, log in zip(steps, outputs, logs, strict=False):
        print(f"$ {command}\n{output}")
        log.unlink()
    assert shell.returncode == 0, f"This failed or hung: {steps[len(outputs) - 1][0]}"
    for (command, shown), output in zip(steps, outputs, strict=True):
        expected, printed = stable(shown), stable(output.splitlines())
        if "..." in shown:
            printed &= expected
        assert printed == expected, command


def test_the_tutorial_and_then_the_readme_work_in_a_sandbox(checkout, dns_port):
    """The tutorial comes first because it cleans up after itself."""
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    follow(re.sub(r"DNS_PORT=\d+", f"DNS_PORT={dns_port}", tutorial), checkout)

    # The canary's addresses are moved, since someone may be following the README on this machine.
    network = f"127.{random.randrange(128, 255)}.{random.randrange(256)}"
    [proxy_port] = free_ports(1)

    def moved(text):
        text = re.sub(r"127\.0\.0\.([89])\b", rf"{network}.\1", text)
        return text.replace(":15001", f":{proxy_port}")

    pods = checkout / "examples/canary/app.yaml"
    pods.write_text(moved(pods.read_text()))
    follow(moved((ROOT / "README.md").read_text()), checkout)
