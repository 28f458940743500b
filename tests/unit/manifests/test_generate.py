import os
import re
import subprocess
from pathlib import Path

import pytest

from sidecar.blueprint import sidecar_environment
from sidecar.config import load_connection, load_settings
from tests.support.blueprints import BLUEPRINT, ROUTER, Project
from tests.support.kubernetes import containers, environment, find, generate, pod_of
from tests.support.processes import FLOW

DEPLOY = Path(__file__).parents[3] / "deploy/kubernetes"
IMAGES = ["--image=router=r", "--image=sink=s", "--sidecar-image=c"]
SECRETS = {
    "kafka-cluster-main": {"bootstrap.servers": "main:1", "consumer-config": "fetch.max.bytes=999"},
    "kafka-cluster-default": {"bootstrap.servers": "default:2"},
    "db": {"password": "hunter2"},
}


def router(folder, settings="", *arguments):
    objects = generate(Project(folder, "", f"flow.streamlets.router {{ {settings} }}"), *arguments)
    return find(objects, "Deployment", "router")


def test_the_examples_manifests_have_not_drifted():
    # Set iteration order changes with the seed, and the output must not.
    env = {**os.environ, "FLOW": FLOW[0], "PYTHONHASHSEED": "random"}
    printed = subprocess.check_output(["sh", DEPLOY / "generate.sh"], env=env, text=True)
    assert printed == (DEPLOY / "carts.yaml").read_text(), "regenerate it: see generate.sh"


def test_the_objects_and_their_namespace(tmp_path):
    objects = generate(Project(tmp_path), "-n", "shop", "--keda", "--pod-monitor")
    assert [each["kind"] for each in objects] == [
        *("ServiceAccount", "Role", "RoleBinding", "Job"),
        *("Deployment", "ScaledObject") * 2,
        "PodMonitor",
    ]
    assert {each["metadata"]["namespace"] for each in objects} == {"shop"}
    assert find(objects, "Role")["rules"] == [
        {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create"]}
    ]
    watched = find(objects, "PodMonitor")["spec"]["selector"]["matchLabels"].items()
    template = find(objects, "Deployment", "sink")["spec"]["template"]
    assert watched <= template["metadata"]["labels"].items()
    assert not watched <= find(objects, "Job")["metadata"]["labels"].items()


def test_the_sidecar_is_the_main_container_and_alone_holds_credentials(tmp_path):
    deployment = router(tmp_path, 'replicas = 3, env.MODE = fast, secrets.DB = "db/password"')
    pod = pod_of(deployment)
    [streamlet], [sidecar] = pod["initContainers"], pod["containers"]
    assert deployment["spec"]["replicas"] == 3
    assert (streamlet["image"], streamlet["restartPolicy"]) == ("shop/router:1", "Always")
    assert not pod["enableServiceLinks"] and not pod["automountServiceAccountToken"]
    assert all(c["securityContext"]["readOnlyRootFilesystem"] for c in (streamlet, sidecar))
    assert [mount["mountPath"] for mount in streamlet["volumeMounts"]] == ["/tmp"]
    own = {"FLOW_PROCESS_PORT": "9010", "MODE": "fast", "DB": "hunter2"}
    assert environment(streamlet, SECRETS) == own

    settings, warnings = load_settings(environment(sidecar, SECRETS), descriptor=ROUTER)
    [inlet], [outlet] = settings.inlets, settings.outlets
    assert (inlet.connection.bootstrap_servers, inlet.fetch_max_bytes) == ((("main", 1),), 999)
    assert outlet.connection.bootstrap_servers == (("default", 2),)
    assert (settings.pod_name, warnings) == ("pod-1", [])


@pytest.mark.parametrize("text", ["$(FLOW_INLET_IN_TOPIC) $$ $", r"a\n---\nkind: Secret \u0085é"])
def test_users_text_stays_text(tmp_path, text):
    conf = (
        f'flow.streamlets.router {{ config.label = "{text}", env {{ A = 1, B = "$(A){text}" }} }}'
    )
    project = Project(tmp_path, "", conf)
    pipeline, own = project.load(), containers(find(generate(project), "Deployment", "router"))
    wanted = sidecar_environment(pipeline, "router").items()
    assert wanted <= environment(own["sidecar"], SECRETS).items()
    wanted = pipeline.streamlets["router"].container.env.items()
    assert wanted <= environment(own["streamlet"], SECRETS).items()


def test_the_pod_follows_the_sidecars_settings(tmp_path):
    assert pod_of(router(tmp_path))["terminationGracePeriodSeconds"] == 35
    deployment = router(
        tmp_path,
        "sidecar { shutdown-timeout = 2m, metrics-port = 2051, process-port = 7000 }\n"
        "sidecar { buffer-max-bytes = 256 MiB, batch-timeout = 1m }",
    )
    own = containers(deployment)
    assert pod_of(deployment)["terminationGracePeriodSeconds"] == 130
    assert own["sidecar"]["ports"][0]["containerPort"] == 2051
    assert own["sidecar"]["resources"]["limits"]["memory"] == "1280Mi"
    assert environment(own["streamlet"], {})["FLOW_PROCESS_PORT"] == "7000"
    assert list(own) == ["probe-relay", "streamlet", "sidecar"]
    assert own["probe-relay"]["args"][1:] == ["2052", "2051"]
    assert own["streamlet"]["livenessProbe"]["httpGet"] == {"path": "/streamletz", "port": 2052}
    # The sidecar starts only after the streamlet's startup probe, so that one would never pass.
    assert "startupProbe" not in own["streamlet"]


@pytest.mark.parametrize(
    "chosen",
    [
        "",
        "buffer-max-bytes = 16 MiB",
        "record-max-bytes = 100 MiB",
        "emits-max-bytes = 1000001, decompress-max-bytes = 7 MiB, message-max-bytes = 11 MiB",
    ],
)
def test_the_memory_limit_is_the_formula_in_the_docs(tmp_path, chosen):
    sidecar = containers(router(tmp_path, f"sidecar {{ {chosen} }}"))["sidecar"]
    settings, _ = load_settings(environment(sidecar, SECRETS), descriptor=ROUTER)
    page = (DEPLOY.parents[1] / "docs/delivery.md").read_text()
    base, *terms = page.partition("## Memory")[2].split("```")[1].split("+")
    total = int(base.strip().removesuffix(" MiB")) * 2**20
    for term in terms:
        factor, name = re.fullmatch(r"(\d+) . FLOW_(\w+)", term.strip()).groups()
        total += int(factor) * getattr(settings, name.lower())
    assert sidecar["resources"]["limits"]["memory"] == f"{-(-total // 2**20)}Mi"


def test_an_outlet_s_timestamp_setting_reaches_its_sidecar(tmp_path):
    sidecar = containers(router(tmp_path, "sidecar.outlets.valid.timestamp = now"))["sidecar"]
    settings, _ = load_settings(environment(sidecar, SECRETS), descriptor=ROUTER)
    assert settings.outlets[0].timestamp == "now"


@pytest.mark.parametrize(
    ("streamlet", "variable"),
    [
        ("router", "FLOW_KAFKA_SASL_PASSWORD"),
        ("router", "FLOW_OUTLET_VALID_KAFKA_SASL_PASSWORD"),
        ("sink", "FLOW_INLET_IN_KAFKA_SASL_PASSWORD"),
    ],
)
def test_the_job_authenticates_as_a_sidecar_of_its_topic_does(tmp_path, streamlet, variable):
    conf = f"""flow.streamlets.{streamlet}.sidecar {{
        kafka {{ security.protocol = SASL_PLAINTEXT, sasl.mechanism = PLAIN, sasl.username = me }}
        secrets {{ {variable} = "db/password", AWS_SECRET_ACCESS_KEY = "db/password" }}
        secrets {{ OTEL_EXPORTER_OTLP_HEADERS = "absent/a", FLOW_PARAM_LABEL = "absent/b" }}
    }}
    flow.streamlets.router.sidecar.secrets.FLOW_INLET_IN_KAFKA_SASL_PASSWORD = "absent/c"
    """
    objects = generate(Project(tmp_path, "", conf))
    job = find(objects, "Job")
    assert pod_of(job)["serviceAccountName"] == find(objects, "ServiceAccount")["metadata"]["name"]
    variables = environment(containers(job)["create-topics"], SECRETS)
    sasl = load_connection(variables, "job").security.sasl
    assert (sasl.username.text(), sasl.password.text()) == ("me", "hunter2")
    assert variables["AWS_SECRET_ACCESS_KEY"] == "hunter2"


def test_a_default_resource_gives_way_to_a_chosen_one(tmp_path):
    chosen = 'resources.requests.memory = 2Gi, sidecar.resources.limits { cpu = 50m, "a.b/c" = 1 }'
    own = containers(router(tmp_path, chosen))
    assert own["streamlet"]["resources"]["limits"] == {"memory": "2Gi"}
    assert own["sidecar"]["resources"]["requests"]["cpu"] == "50m"
    assert own["sidecar"]["resources"]["limits"]["a.b/c"] == "1"


def test_keda_owns_the_count_and_ignores_a_stall(tmp_path):
    conf = """flow.streamlets.sink.replicas = 0
        flow.streamlets.router.autoscale { max-replicas = 6, target-lag = 50, authentication = a }
    """
    objects = generate(Project(tmp_path, "", conf), "--keda")
    for name, brokers in (("sink", "default:2"), ("router", "main:1")):
        deployment, scaled = find(objects, "Deployment", name), find(objects, "ScaledObject", name)
        [trigger] = scaled["spec"]["triggers"]
        variables = environment(containers(deployment)["sidecar"], SECRETS)
        assert "replicas" not in deployment["spec"]
        assert scaled["spec"]["scaleTargetRef"]["name"] == deployment["metadata"]["name"]
        assert variables[trigger["metadata"]["bootstrapServersFromEnv"]] == brokers
        assert trigger["metadata"]["consumerGroup"] == f"shop.{name}.in"
        assert trigger["metadata"]["excludePersistentLag"] == "true"
        assert ("annotations" in scaled["metadata"]) == (name == "sink")
    assert (scaled["spec"]["maxReplicaCount"], trigger["metadata"]["lagThreshold"]) == (6, "50")
    assert trigger["authenticationRef"] == {"name": "a"}


def test_a_changed_job_has_a_new_name_and_order_changes_nothing(tmp_path):
    def objects(extra):
        return generate(Project(tmp_path, f"topics.valid.topic {{ {extra} }}"))

    first = objects("retention.ms = 1, segment.ms = 2")
    assert first == objects("segment.ms = 2, retention.ms = 1")
    assert find(first, "Job")["metadata"]["name"] != find(objects(""), "Job")["metadata"]["name"]


def test_long_names_are_shortened_and_stay_apart(tmp_path):
    names = ["a" * 62 + "1", "a" * 62 + "2"]
    text = BLUEPRINT.replace("router =", f"{names[0]} =").replace("router.", f"{names[0]}.")
    text = text.replace("sink =", f"{names[1]} =").replace("sink.", f"{names[1]}.")
    objects = generate(Project(tmp_path, text=text), streamlets=names)
    shortened = {find(objects, "Deployment", name)["metadata"]["name"] for name in names}
    assert [len(name) for name in shortened] == [54, 54]


@pytest.mark.parametrize(
    ("conf", "says"),
    [
        ("topics.orders.connection-config.sasl.password = hunter2", "the cluster's Secret"),
        ("streamlets.router.sidecar.kafka.sasl.jaas.config = hunter2", "the cluster's Secret"),
        ('streamlets.sink.sidecar.process-address = "unix:/a"', "a host and port"),
        ("streamlets.sink.sidecar.metrics-host = localhost", "probes cannot reach"),
        ("streamlets.sink.sidecar.state-dir = /var/flow", "read-only"),
        ("streamlets.sink.replicas = -1", "whole number"),
    ],
)
def test_what_could_not_work_is_refused(tmp_path, conf, says):
    [line] = Project(tmp_path, "", f"flow.{conf}").refusal("generate", *IMAGES)
    assert says in line
    assert "hunter2" not in line


def test_images_are_named_after_the_blueprints_streamlets(tmp_path):
    assert Project(tmp_path).refusal("generate", "--image=ruoter=r", *IMAGES[1:]) == [
        "--image ruoter: the blueprint has no streamlet 'ruoter'; did you mean router?",
        "the streamlet 'router' has no image; add --image router=REF",
    ]


@pytest.mark.parametrize(
    "word", ["--image=router", "--image=router=other", "--image=x=a b", "--sidecar-image=c:", "-nA"]
)
def test_a_bad_flag_is_wrong_usage(tmp_path, word):
    assert Project(tmp_path).flow("generate", *IMAGES, word).exit_code == 2
