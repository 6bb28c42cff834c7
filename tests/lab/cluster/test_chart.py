"""The chart and the image, before anything runs."""

import io
import json
import re
import subprocess
import sys
import tarfile

import pytest
import yaml

from lab.cluster import seal
from lab.cluster.release import CHART, NAMESPACE, image_archive
from lab.system import sh
from lab.world import CHECKOUT

EVERYTHING = ("--set=caSecret=a,trustConfigMap=b,metrics.enabled=true,cni.dropIn=true,"
              "cluster.dns={10.96.0.10},image.pullSecrets={c},node.maxSurge=10%")


def version():
    return sh("postern", "--version").split()[1]


def test_the_machine_s_sysctls_are_sealed_off(cluster):
    for node in cluster.nodes:
        seal.check(node.sh)


@pytest.mark.parametrize("values", [[], [EVERYTHING]])
def test_the_chart_passes_lint(cluster, values):
    sh("helm", "lint", "--strict", CHART, *values)


@pytest.mark.parametrize("value", ["exemptNamespace={a}", "cni.binDir=bin", "node.maxSurge=0"])
def test_a_bad_value_is_refused(cluster, value):
    done = subprocess.run(["helm", "template", CHART, "--set", value], capture_output=True)
    assert done.returncode and b"schema" in done.stderr


def test_the_chart_has_the_program_s_version(binary):
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version()


def test_the_image_is_reproducible_and_has_its_licences(binary, tmp_path):
    with tarfile.open(image_archive()) as archive:
        [manifest] = json.load(archive.extractfile("manifest.json"))
        layer = tarfile.open(fileobj=io.BytesIO(archive.extractfile(manifest["Layers"][0]).read()))
    for package in "postern", "haproxy", "libc6", "ca-certificates":
        assert layer.getmember(f"usr/share/doc/{package}/copyright").size
    programs = [image_archive().parent / "image" / name.removeprefix("usr/bin/")
                for name in layer.getnames() if name.startswith("usr/bin/")]
    sh(sys.executable, CHECKOUT / "tools/image.py", version(), tmp_path / "again", *programs)
    assert (tmp_path / "again").read_bytes() == image_archive().read_bytes()


@pytest.mark.parametrize("role", ["node", "status"])
def test_a_role_may_write_only_events_and_status_and_reads_no_secret(release, role):
    rights = sh("kubectl", "auth", "can-i", "--list", "--no-headers",
                f"--as=system:serviceaccount:{NAMESPACE}:postern-{role}")
    assert "egresspolicies" in rights and not re.search(r"secrets|configmaps|^\*", rights, re.M)
    for line in rights.splitlines():
        if re.search(r"create|update|patch|delete", line):
            assert re.match(r"events |selfsubject|\S+policies.postern.internal/status ", line)
