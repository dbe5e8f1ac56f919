"""Runs the tests in this folder inside a network namespace of their own.

kube-proxy rewrites the packet filter, so it must run nowhere else. The namespace has no way out,
so everything is installed first.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from rollcall.sandbox.programs import KUBERNETES_VERSIONS, find_programs, install

os.environ["PATH"] += ":/usr/sbin:/sbin"
as_root = os.geteuid() == 0
if not all(map(shutil.which, ("nft", "ip"))):
    if not (as_root and shutil.which("apt-get")):
        sys.exit("This needs nft and ip. On Debian or Ubuntu: apt-get install nftables iproute2")
    subprocess.run(["apt-get", "update", "-qq"], check=True)
    subprocess.run(["apt-get", "install", "-qqy", "nftables", "iproute2"], check=True)
find_programs(print)
prefix = install([f"kubernetes-node={KUBERNETES_VERSIONS[-1]}"], print)
os.environ["KUBE_PROXY"] = str(prefix / "bin/kube-proxy")
unshare = ["unshare", "--net", *([] if as_root else ["--map-root-user"])]
pytest = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).parent), *sys.argv[1:]]
sys.exit(subprocess.run([*unshare, *pytest], check=False).returncode)
