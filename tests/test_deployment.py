"""The manifests and the Dockerfile, as far as they can be checked with no cluster and no image."""

import json
import re
import secrets
import tomllib

import kubernetes_validate
import pytest
import yaml

from mantlet.cli import main, serve
from mantlet.model import SetupError
from tests.support.programs import ROOT

KUBERNETES = "1.32"
FILES = sorted((ROOT / "deploy" / "kubernetes").rglob("*.yaml"))
MANIFESTS = {it["kind"]: it for it in (yaml.safe_load(path.read_text()) for path in FILES)}
TEMPLATE = MANIFESTS["Deployment"]["spec"]["template"]
POD = TEMPLATE["spec"]
[CONTAINER] = POD["containers"]
DOCKERFILE = (ROOT / "Dockerfile").read_text()


def instruction(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)[-1]


@pytest.fixture
def mounted(tmp_path, monkeypatch, postgres):
    for name, text in MANIFESTS["ConfigMap"]["data"].items():
        (tmp_path / name).write_text(text)
    state, key = CONTAINER["env"]
    monkeypatch.setenv(state["name"], postgres.create_database())
    monkeypatch.setenv(key["name"], secrets.token_hex())
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("kind", MANIFESTS)
def test_a_manifest_fits_its_schema_and_a_misspelt_one_does_not(kind):
    kubernetes_validate.validate(MANIFESTS[kind], KUBERNETES, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate({**MANIFESTS[kind], "sepc": {}}, KUBERNETES, strict=True)


@pytest.mark.slow
def test_the_config_passes_check(mounted):
    assert main(["check", "-c", str(mounted / "mantlet.toml")]) == 0


@pytest.mark.slow
def test_the_images_command_would_listen_on_the_pods_port(mounted, monkeypatch, capsys):
    def listen(host, port):
        raise SetupError(f"would listen on {host}:{port}")

    monkeypatch.setattr(serve, "listen", listen)
    mount = next(it["mountPath"] for it in CONTAINER["volumeMounts"] if it["name"] == "config")
    assert main([word.replace(mount, str(mounted)) for word in json.loads(instruction("CMD"))]) == 2
    assert f"listen on 0.0.0.0:{CONTAINER['ports'][0]['containerPort']}" in capsys.readouterr().err


def test_the_pod_and_the_image_agree_on_an_unprivileged_user():
    pod, container = POD["securityContext"], CONTAINER["securityContext"]
    assert instruction("USER") == f"{pod['runAsUser']}:{pod['runAsGroup']}" != "0:0"
    assert pod["runAsNonRoot"]
    assert container["readOnlyRootFilesystem"]
    assert not container["allowPrivilegeEscalation"]


def test_the_service_and_the_network_policy_select_the_pod():
    labels = TEMPLATE["metadata"]["labels"]
    assert MANIFESTS["Service"]["spec"]["selector"] == labels
    assert MANIFESTS["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"] == labels


def test_the_grace_period_outlasts_the_drain():
    drain = tomllib.loads(MANIFESTS["ConfigMap"]["data"]["mantlet.toml"])["http"]["drain_seconds"]
    pause = int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][1])
    assert POD["terminationGracePeriodSeconds"] > pause + drain


def test_what_the_image_copies_exists_and_is_not_ignored():
    kept = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copied = " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.MULTILINE)).split()
    assert sorted(copied) == sorted(kept)
    assert all((ROOT / name).exists() for name in copied)
