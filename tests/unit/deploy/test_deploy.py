import json
import re
import subprocess

import pytest
import yaml

from sidecar.blueprint import load_pipeline, sidecar_environment
from sidecar.observability.metric_table import Metric
from tests.support import monitoring
from tests.support.monitoring import DEPLOY, EXAMPLE, REPOSITORY


def test_the_compose_file_s_sidecars_are_set_up_as_the_blueprint_says():
    pipeline, services = load_pipeline(EXAMPLE / "blueprint.conf"), monitoring.services()
    for name, streamlet in pipeline.streamlets.items():
        assert services[f"{name}-sidecar"]["environment"] == {
            **sidecar_environment(pipeline, name, brokers="kafka:9092"),
            **services[name]["environment"],
            "FLOW_DESCRIPTOR": f"/pipeline/descriptors/{streamlet.descriptor.name}.json",
        }
    (job,) = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    scraped = {f"{name}-sidecar:2050" for name in pipeline.streamlets}
    assert set(job["static_configs"][0]["targets"]) == scraped


def test_its_images_are_pinned_or_built_here_its_ports_on_loopback_and_its_files_there():
    for service in monitoring.services().values():
        is_ours = service.get("pull_policy") in ("build", "never")
        assert is_ours or re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        mounted = [each.partition(":")[0] for each in service.get("volumes", []) if each[0] == "."]
        assert all((DEPLOY / path).exists() for path in mounted)


def test_every_image_in_the_manifests_can_be_built():
    wanted = set(re.findall(r"image: (\S+)", (DEPLOY / "kubernetes/carts.yaml").read_text()))
    builds = {
        each["image"]: each["build"] for each in monitoring.services().values() if "build" in each
    }
    assert wanted == builds.keys()
    for build in (each for each in builds.values() if each != ".."):
        context = DEPLOY / build["context"]
        recipe = (context / build["dockerfile"]).read_text()
        source, command = re.search(
            rf"AS {build['target']}\nCOPY (\S+) /app/\nCMD (.*)", recipe
        ).groups()
        assert (context / source).is_file()
        assert json.loads(command) == ["python", f"/app/{(context / source).name}"]


def test_each_alert_points_to_a_section_of_the_runbook_that_names_it():
    text = (REPOSITORY / "docs/runbook.md").read_text()
    sections = {s.partition("\n")[0].lower().replace(" ", "-"): s for s in text.split("\n## ")}
    for rule in (each for each in monitoring.rules() if "alert" in each):
        page, anchor = rule["annotations"]["runbook_url"].split("#")
        assert page == "docs/runbook.md" and rule["alert"] in sections[anchor]


def test_rules_and_panels_name_only_the_sidecar_s_metrics():
    queries = [rule["expr"] for rule in monitoring.rules()]
    queries += [query for _, query in monitoring.dashboard_queries()]
    used = {name.removesuffix("_bucket") for name in re.findall(r"flow_\w+", " ".join(queries))}
    assert len(used) > 10 and used <= {metric.value[0] for metric in Metric}


@pytest.mark.heavy
def test_promtool_passes_the_configuration_and_the_rule_tests(processes):
    promtool = monitoring.prometheus_program("promtool")
    for words in ("check config --lint-fatal prometheus.yml", "test rules alerts.test.yaml"):
        assert processes.run([promtool, *words.split()], cwd=DEPLOY / "prometheus").returncode == 0
    tested = (DEPLOY / "prometheus/alerts.test.yaml").read_text()
    assert all(rule["alert"] in tested for rule in monitoring.rules() if "alert" in rule)


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_compose_accepts_the_file():
    command = [monitoring.docker_compose(), "--file", DEPLOY / "compose.yaml", "config"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert yaml.safe_load(result.stdout)["services"].keys() == monitoring.services().keys()
