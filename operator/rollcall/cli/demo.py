import shutil
import tempfile
from pathlib import Path

from rollcall.cli.sandbox import open_sandbox


def demo() -> None:
    """Show Rollcall at work in a sandbox, and fail if anything shown is not true."""
    from rich.console import Console

    console = Console(markup=False, highlight=False, soft_wrap=True)
    directory = Path(tempfile.mkdtemp(prefix="rollcall-demo-"))
    with open_sandbox(directory) as sandbox:
        from rollcall.sandbox.demo import Demo

        sandbox.start_operator()
        Demo(sandbox, console).run()
    shutil.rmtree(directory)  # after a failure, its logs stay
    command = "rollcall sandbox up" if shutil.which("rollcall") else "make sandbox"
    console.print(f"\nAll of that was checked. To try it by hand: {command}", style="bold")
