"""Real backends on pods' loopback IPs, and real clients that reach them through xDS."""

import contextlib
import http.server
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import requests
from envoy import get_envoy_path

from rollcall.sandbox.controlplane import answers
from rollcall.sandbox.processes import free_ports

_GRPC_CLIENT = """
import grpc, sys
channels = {}
for target in map(str.strip, sys.stdin):
    if target not in channels:
        channels[target] = grpc.insecure_channel(f"xds:///{target}")
    try:
        print(channels[target].unary_unary("/test.Test/Who")(b"", timeout=10).decode(), flush=True)
    except grpc.RpcError as error:
        print(error.code().name, flush=True)
"""


class Backend:
    """Answers with its name, over HTTP/1.1 and over gRPC."""

    def __init__(self, name, ip, http_port, grpc_port):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(name.encode())

            def log_message(self, *_):
                pass

        self._http = http.server.ThreadingHTTPServer((ip, http_port), Handler)
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        who = {"Who": grpc.unary_unary_rpc_method_handler(lambda *_: name.encode())}
        handlers = [grpc.method_handlers_generic_handler("test.Test", who)]
        self._grpc = grpc.server(ThreadPoolExecutor(2), handlers)
        self._grpc.add_insecure_port(f"{ip}:{grpc_port}")
        self._grpc.start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(None).wait()


class Envoy:
    """Started from what `rollcall xds bootstrap envoy` prints."""

    def __init__(self, cluster, name, *options):
        self.name, self._processes = name, cluster.sandbox.processes
        self.proxy, self._admin = (f"127.0.0.1:{port}" for port in free_ports(2))
        places = f"--listen={self.proxy}", f"--admin={self._admin}", f"--node-id={name}"
        printed = cluster.rollcall("xds", "bootstrap", "envoy", *places, *options)
        assert printed.returncode == 0, printed.stderr
        (path := cluster.sandbox.state / f"{name}.json").write_text(printed.stdout)
        command = [get_envoy_path(), "-c", path, "--concurrency", 1, "--disable-hot-restart"]
        self._processes.start(name, command)
        self._processes.wait_for(name, lambda: answers(f"http://{self._admin}/ready"))

    def call(self, target):
        reply = requests.get(f"http://{self.proxy}/", headers={"Host": target}, timeout=10)
        return reply.text if reply.ok else f"HTTP {reply.status_code}"

    def clusters(self):
        return {each["name"] for each in self._ask("clusters")["cluster_statuses"]} - {"rollcall"}

    def rejections(self):
        stats = self._ask("stats", filter="update_rejected")["stats"]
        assert stats
        return sum(each.get("value", 0) for each in stats)

    def close(self):
        self._processes.stop(self.name)

    def _ask(self, path, **query):
        url = f"http://{self._admin}/{path}"
        return requests.get(url, params={"format": "json", **query}, timeout=10).json()


class GrpcChannel:
    """grpcio in a process of its own, given what `rollcall xds bootstrap grpc` prints."""

    def __init__(self, cluster, name, *options):
        self.name = name
        printed = cluster.rollcall("xds", "bootstrap", "grpc", f"--node-id={name}", *options)
        assert json.loads(printed.stdout)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _GRPC_CLIENT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=cluster.sandbox.environment | {"GRPC_XDS_BOOTSTRAP_CONFIG": printed.stdout},
        )

    def call(self, target):
        print(target, file=self._process.stdin, flush=True)
        return self._process.stdout.readline().strip()

    def close(self):
        self._process.kill()
        self._process.communicate()


@contextlib.contextmanager
def steady_traffic(*calls):
    """Yields a list of answers for each call, which grows until the block ends."""

    def repeat(call, answers):
        while not done.wait(0.01):
            answers.append(call())

    done, answers = threading.Event(), [[] for _ in calls]
    with ThreadPoolExecutor(len(calls)) as pool:
        running = [pool.submit(repeat, *pair) for pair in zip(calls, answers, strict=True)]
        try:
            yield answers
        finally:
            done.set()
    for each in running:
        each.result()
