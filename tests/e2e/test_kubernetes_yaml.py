"""Rollcall reads YAML as real kubectl does. This needs no cluster."""

import json
import os
import subprocess

import pytest

from rollcall.model.manifests import read_manifests
from rollcall.model.problems import RollcallError
from rollcall.sandbox.programs import find_programs

SCALARS = """
= y Y yes yEs n No off ON true tRue ~ null Null nULL 0 -0 +1 010 08 0o17 0x1F 0XfF 0b11 -0b11 1_000
_1 1__0 1:30 1:30:00.5 1e3 1E-2 1.0 1. .5 -.5 +.5e1 1e 0x 1.2.3 2001-12-14 2001-12-14T21:59:43Z <<
'y' "1e3" "\\u00e9" é 1e999 a:b -a .
"""
SAMPLES = [
    *(f"spec: {{a: [1]}}\nvalue: {each}" for each in SCALARS.split()),
    "value: 8080\t# a comment",
    "value:\t8080",
    "value: a\tb\t",
    "value: [1,\t2]",
    "value:",
    "value: !!str 1",
    "value: !!int '1'",
    "value: !!float 1",
    "value: !!binary aGk=",
    "value: !Ref 1",
    "value: !custom {a: 1}",
    "value: |\n  yes\n",
    "value: >-\n  1\n",
    "value: {1: a, on: b, 1.5: c, n: d}",
    "value: {a: 1, a: 2}",
    "value: [&x 1, *x, &x 2, *x]",
    "a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nvalue: {z: 0, <<: [*a, *b], w: 3}",
    "a: &a {x: 1}\nvalue: {'<<': *a}",
    "value: 1\n...\n",
    "value: 1\n--- # the end\n",
    "value: *nothing",
    "value: &a [*a]",
    "value: {{ .Values.x }}",
    "value: {<<: 1}",
    "value:\n\t- 1",
    "value: 'unclosed",
    "value: .inf",
    "value: .nan",
]


@pytest.fixture(scope="module")
def kubectl():
    return find_programs(print)["kubectl"]


def test_each_sample_has_the_same_value_or_is_refused_by_both(kubectl):
    differences = {}
    for sample in SAMPLES:
        text = (
            f"apiVersion: example.com/v1\nkind: Toy\nmetadata: {{name: toy}}\n{sample}\n".encode()
        )
        command = [kubectl, "label", "--local", "-f", "-", "-ojson", "a=b"]
        done = subprocess.run(
            command, input=text, capture_output=True, env={"KUBECONFIG": os.devnull}
        )
        theirs = (
            "refused"
            if done.returncode
            else json.dumps(json.loads(done.stdout)["value"], sort_keys=True)
        )
        try:
            [body], _ = read_manifests(text, "the sample")
            ours = json.dumps(body["value"], sort_keys=True)
        except RollcallError:
            ours = "refused"
        if ours != theirs:
            differences[sample] = ours, theirs
    assert differences == {}
