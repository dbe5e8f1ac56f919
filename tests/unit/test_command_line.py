import subprocess
import sys

import pytest
from typer.testing import CliRunner

from rollcall import cli
from rollcall.model.problems import RollcallError
from rollcall.model.tenancy import AllowRule
from rollcall.runtime.values import Address, duration
from rollcall.sandbox import programs


@pytest.fixture
def settings_for(monkeypatch):
    seen = []

    async def record(settings):
        seen.append(settings)

    monkeypatch.setattr("rollcall.app.run", record)
    monkeypatch.setattr("rollcall.runtime.logs.configure", lambda *_: None)

    def run(*flags, **environment):
        assert CliRunner().invoke(cli.app, ["run", *flags], env=environment).exit_code == 0
        return seen.pop()

    return run


def test_a_flag_outranks_its_environment_variable(settings_for):
    settings = settings_for(
        "--default-ttl=0",
        ROLLCALL_DEFAULT_TTL="5",
        ROLLCALL_CLOUD_MAP="false",
        ROLLCALL_ADMIN_LISTEN="[::1]:9",
        ROLLCALL_CLOUD_MAP_ALLOW="a=b/c d=e/*",
        ROLLCALL_IMPORT_ALLOW="f=g/{namespace}",
    )
    assert (settings.default_ttl, settings.cloud_map) == (0, False)
    assert settings.admin_listen == Address("::1", 9)
    assert settings.cloud_map_allow == (AllowRule("a", "b", "c"), AllowRule("d", "e", "*"))
    assert settings.import_allow == (AllowRule("f", "g", "{namespace}"),)


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--admin-listen=8080", "HOST:PORT"),
        ("--admin-listen=host:99999", "HOST:PORT"),
        ("--finalizer-timeout=soon", "30s, 5m"),
        ("--cloud-map-resync=0", "at least 1s"),
        ("--cloud-map-allow=shop", "NAMESPACE=CLOUD_MAP_NAMESPACE/SERVICE"),
        ("--cloud-map-rate=Register=1:1", "RegisterInstance"),
        ("--cloud-map-rate=RegisterInstance=0:1", "PER_SECOND:BURST"),
        ("--node-loss-threshold=nan", "from 0 to 1"),
        ("--default-ttl=-1", "whole seconds"),
        ("--cluster-name=a/b", "letters"),
        ("--log-format=xml", "text or json"),
    ],
)
def test_a_bad_flag_is_named_with_what_was_expected(flag, expected):
    result = CliRunner().invoke(cli.app, ["run", flag])
    assert result.exit_code == 2
    assert flag.partition("=")[0] in result.output
    assert expected in result.output


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1.5s", 1.5), ("1h30m", 5400), ("250ms", 0.25)]
)
def test_durations(text, seconds):
    assert duration(text) == seconds


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "rollcall", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imported
    assert not {"kopf", "boto3", "kubernetes", "aiohttp"} & set(imported)


def test_an_unsupported_platform_is_told_so_unless_it_brings_its_own_programs(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(RollcallError, match=r"this is darwin.*put etcd, ") as caught:
        programs.find_programs(print)

    for name in str(caught.value).partition("put ")[2].partition(" in a")[0].split(", "):
        (tmp_path / name).touch(0o755)
    assert programs.find_programs(print)["etcd"] == tmp_path / "etcd"
    with pytest.raises(RollcallError, match=r"put kube-apiserver, .*kubectl in a folder"):
        programs.find_programs(print, "1.30")  # those in the folder may be of any version


@pytest.mark.parametrize("version", ["1.29", "1.35", "1.3", "1.30.3", "latest", ""])
def test_a_kubernetes_version_that_the_sandbox_lacks_is_refused_with_those_it_has(version):
    result = CliRunner().invoke(cli.app, ["sandbox", "up", "--kubernetes-version", version])
    assert result.exit_code == 2
    assert "--kubernetes-version" in result.output
    assert "one of 1.30, 1.31, 1.32, 1.33, 1.34" in result.output
