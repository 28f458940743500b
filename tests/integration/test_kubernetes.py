"""The generated containers' own commands and variables, run on real Kafka.

The heavy tests add Kubernetes's own judgement: its schemas, and a real API server.
"""

import json
import subprocess
import tempfile
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from confluent_kafka.admin import ConfigResource

from sidecar.descriptor import Descriptor
from sidecar.local.kafka import Cluster, Listener
from tests.support import kubernetes
from tests.support.blueprints import Project, port
from tests.support.kafka import Kafka, require_real_kafka, unique
from tests.support.kubernetes import ApiServer, containers, find, generate
from tests.support.processes import Processes, free_port
from tests.support.scripted import choke_on_poison, forward
from tests.support.wait import wait_until

EXAMPLE = Path(__file__).parents[2] / "deploy/kubernetes/carts.yaml"
SCRIPTED = Descriptor(
    "scripted",
    inlets=(port("in", "test.v1"),),
    outlets=(port("out", "test.v1"), port("other", "test.v1")),
)
BLUEPRINT = """blueprint {
  streamlets.stage = scripted
  topics.input { consumers = [stage.in], partitions = 1 }
  topics.output { producers = [stage.out], topic.retention.ms = 1 day }
}"""
# The only variable added to a pod's own: a test must not listen on every interface.
LOOPBACK = {"FLOW_METRICS_HOST": "127.0.0.1"}

# Words that Kubernetes's YAML parser reads as something other than text, unless they are quoted.
TRICKY = ["y", "N", "on", "1e3", "0o17", "0x1F", "1_000", "~", "null", ".inf", "2024-01-01", "é\n"]


@pytest.fixture
def new_project(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as state:

        def new_project(settings):
            name, streamlet_port = unique("p"), free_port()
            conf = f"""flow.streamlets.stage.sidecar {{
                process-port = {streamlet_port}, metrics-port = {free_port()}
                state-dir = "{state}", {settings}
            }}"""
            project = Project(
                tmp_path, f"name = {name}", conf, descriptors=[SCRIPTED], text=BLUEPRINT
            )
            return project, name, streamlet_port

        yield new_project


def status_of(port):
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return direct.open(f"http://127.0.0.1:{port}/streamletz", timeout=30).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def test_the_job_and_the_deployment_do_the_main_job(new_project, kafka, processes, scripted):
    project, name, streamlet_port = new_project("batch-timeout = 1s")
    objects = generate(project, streamlets=["stage"])
    cluster = {"bootstrap.servers": kafka.bootstrap_servers, "partitions": "3\n"}
    secrets = {"kafka-cluster-default": cluster}
    job = containers(find(objects, "Job"))["create-topics"]
    pod = containers(find(objects, "Deployment"))
    source, target = f"{name}.input", f"{name}.output"

    assert kubernetes.start(processes, job, secrets).wait() == 0
    wait_until(lambda: {source, target} <= set(kafka.topics()), "the topics to be listed")
    assert (kafka.partitions(source), kafka.partitions(target)) == ([0], [0, 1, 2])
    [described] = kafka.admin.describe_configs([ConfigResource("topic", target)]).values()
    assert described.result()["retention.ms"].value == "86400000"
    again = kubernetes.start(
        processes, job, {"kafka-cluster-default": cluster | {"partitions": "9"}}
    )

    # The streamlet's probe passes while there is no sidecar yet.
    relay = pod["probe-relay"]
    probe_port = free_port()
    relay["args"][1] = str(probe_port)
    relay_process = kubernetes.start(processes, relay, secrets)
    assert wait_until(lambda: status_of(probe_port), "the relay to listen") == 200

    release = threading.Event()

    def hang_on_request(streamlet, batch):
        if any(record.value == b"hang" for record in batch):
            release.wait(120)
        return forward(streamlet, batch)

    scripted(streamlet_port, hang_on_request)
    sidecar = kubernetes.start(processes, pod["sidecar"], secrets, **LOOPBACK)
    kafka.produce(source, [b"one", b"two"])
    kafka.wait_until_committed(f"{name}.stage.in", source)
    assert sorted(record.value for record in kafka.read(target)) == [b"one", b"two"]

    kafka.produce(source, [b"hang"])
    wait_until(lambda: status_of(probe_port) == 503, "the probe to fail")
    sidecar.kill()
    release.set()
    assert status_of(probe_port) == 200
    assert relay_process.stop() == 0

    assert again.wait() == 0
    assert f"{target}: drifted: partitions is 3" in again.output


def test_the_job_says_why_it_failed(new_project, kafka, processes):
    project, name, _ = new_project("")
    job = containers(find(generate(project, streamlets=["stage"]), "Job"))["create-topics"]
    nobody = f"127.0.0.1:{free_port()}"
    causes = {
        f"cannot create topic '{name}.input'": {"replicas": "7"},
        "replicas in the cluster's Secret must be": {"replicas": "some"},
        nobody: {"bootstrap.servers": nobody},
        "SASL needs sasl.mechanism": {"connection-config": "security.protocol=SASL_PLAINTEXT"},
    }
    for cause, keys in causes.items():
        cluster = {"bootstrap.servers": kafka.bootstrap_servers} | keys
        child = kubernetes.start(processes, job, {"kafka-cluster-default": cluster})
        assert child.wait() == 1
        assert cause in child.output
        assert "Traceback" not in child.output


@pytest.mark.heavy
def test_the_job_signs_in_with_the_clusters_secret(new_project, processes):
    require_real_kafka()
    project, name, _ = new_project("")
    job = containers(find(generate(project, streamlets=["stage"]), "Job"))["create-topics"]
    module = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    properties = {
        "listener.name.secure.sasl.enabled.mechanisms": "PLAIN",
        "listener.name.secure.plain.sasl.jaas.config": f'{module} user_app="hunter2";',
    }
    with Cluster(listeners=[Listener("SECURE", "SASL_PLAINTEXT")], properties=properties) as broker:
        for password, exit_code in (("hunter2-wrong", 1), ("hunter2", 0)):
            cluster = {
                "bootstrap.servers": broker.addresses("SECURE"),
                "connection-config": "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
                f'sasl.jaas.config={module} username="app" password="{password}";',
            }
            child = kubernetes.start(processes, job, {"kafka-cluster-default": cluster})
            assert child.wait() == exit_code
            assert "hunter2" not in child.output
        client = Kafka(broker.bootstrap_servers)
        wait_until(lambda: f"{name}.output" in client.topics(), "the topic to be listed")


@pytest.fixture
def every_feature(tmp_path):
    """Manifests with all that a --conf file can add, as text."""
    env = {f"V{number}": text for number, text in enumerate(TRICKY)}
    conf = f"""flow.streamlets.router {{
        env = {json.dumps(env)}, secrets.DB = "db/password", resources.limits.cpu = 2
        sidecar {{ batch-timeout = 1m, env.OTEL_SERVICE_NAME = n, resources.limits.memory = 1 GiB }}
    }}"""
    images = ["--image=router=r", "--image=sink=s", "--sidecar-image=c"]
    return Project(tmp_path, "name = y", conf).flow("generate", *images).stdout


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_the_manifests_match_kubernetes_schemas(every_feature, tmp_path):
    def validate(text):
        (tmp_path / "objects.yaml").write_text(text)
        version = ["--kubernetes-version", kubernetes.KUBERNETES]
        command = [kubernetes.validator(), "--strict", *version, tmp_path / "objects.yaml"]
        return subprocess.run(command, capture_output=True, text=True)

    result = validate(f"{EXAMPLE.read_text()}---\n{every_feature}")
    assert result.returncode == 0, result.stdout
    assert result.stdout.count("passed for resource") == 12
    assert validate(every_feature.replace("enableServiceLinks", "enableLinks")).returncode != 0


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    with Processes(folder) as own:
        yield ApiServer(own, folder)


def pod_from(workload, name):
    template = workload["spec"]["template"]
    return {"metadata": {**template["metadata"], "name": name}, "spec": template["spec"]}


@pytest.mark.heavy
@pytest.mark.timeout(600)
@pytest.mark.xdist_group("kubernetes")
def test_a_restricted_namespace_accepts_them_and_their_pods(api, every_feature):
    api.restricted_namespace("strict")
    pods = "/api/v1/namespaces/strict/pods"
    # The controller that gives each namespace this account does not run here.
    api.create("/api/v1/namespaces/strict/serviceaccounts", {"metadata": {"name": "default"}})
    created = api.apply(EXAMPLE.read_text(), "strict") + api.apply(every_feature, "strict")
    # The level is enforced on pods, and no controller is here to make them.
    workloads = [each for each in created if each["kind"] in ("Deployment", "Job")]
    for workload in workloads:
        api.create(pods, pod_from(workload, workload["metadata"]["name"]))
    assert len(workloads) == 6

    router = find(created[6:], "Deployment", "router")
    values = [entry.get("value") for entry in containers(router)["streamlet"]["env"]]
    assert set(TRICKY) <= set(values)
    loose = pod_from(router, "loose")
    del loose["spec"]["securityContext"]
    status, text, _ = api.call("POST", pods, loose)
    assert (status, "violates PodSecurity" in text) == (403, True)


@pytest.mark.heavy
@pytest.mark.timeout(600)
@pytest.mark.xdist_group("kubernetes")
def test_a_stalled_sidecar_posts_its_event_with_the_generated_rights_alone(
    api, new_project, kafka, processes, scripted, tmp_path
):
    project, name, streamlet_port = new_project("stall-warning-after = 1s")
    api.restricted_namespace("shop")
    printed = project.flow("generate", "--image=stage=s", "--sidecar-image=c").stdout
    created = api.apply(printed, "shop")
    deployment, core = find(created, "Deployment"), "/api/v1/namespaces/shop"
    pod = api.create(f"{core}/pods", pod_from(deployment, "pod-1"))

    # What the kubelet does for the pod's volumes.
    bound = {"apiVersion": "v1", "kind": "Pod", "name": "pod-1"}
    account = f"{core}/serviceaccounts/{pod['spec']['serviceAccountName']}/token"
    token = api.create(account, {"spec": {"boundObjectRef": bound}})["status"]["token"]
    (tmp_path / "token").write_text(token)
    (tmp_path / "ca.crt").write_text(Path(api.authority).read_text())
    descriptor = pod["metadata"]["annotations"]["streamlet-sidecar/descriptor"]
    (tmp_path / "descriptor.json").write_text(descriptor)
    mounts = {"FLOW_SERVICE_ACCOUNT_DIR": tmp_path, "FLOW_CONFIG_DIR": tmp_path}
    service = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": api.port}

    kafka.create_topic(name=f"{name}.output")
    kafka.produce(kafka.create_topic(name=f"{name}.input"), [b"poison"])
    scripted(streamlet_port, choke_on_poison)
    secrets = {"kafka-cluster-default": {"bootstrap.servers": kafka.bootstrap_servers}}
    container = containers(deployment)["sidecar"]
    sidecar = kubernetes.start(processes, container, secrets, **LOOPBACK, **mounts, **service)

    events = "/apis/events.k8s.io/v1/namespaces/shop/events"
    [event] = wait_until(lambda: json.loads(api.call("GET", events)[1])["items"], "the event")
    assert (event["type"], event["reason"]) == ("Warning", "PartitionStalled")
    assert event["regarding"]["uid"] == pod["metadata"]["uid"]
    assert "partition 0" in event["note"].lower()
    for path in (events, f"{core}/pods", f"{core}/secrets"):
        assert api.call("GET", path, token=token)[0] == 403
    assert sidecar.stop() == 0
