"""Generated manifests, what a kubelet would make of their variables, and a real API server."""

import fcntl
import http.client
import json
import re
import secrets
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import yaml

from sidecar.local.kafka import cache_folder
from tests.support.certificates import Identity, save
from tests.support.kafka import skip_or_fail
from tests.support.processes import free_port
from tests.support.wait import wait_until

KUBERNETES = "1.34"


def generate(project, *arguments, streamlets=("router", "sink")):
    """The objects that `flow generate` prints."""
    images = [f"--image={name}=shop/{name}:1" for name in streamlets]
    result = project.flow("generate", *images, "--sidecar-image=sidecar:1", *arguments)
    assert result.exit_code == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def find(objects, kind, streamlet=None):
    [found] = [
        each
        for each in objects
        if each["kind"] == kind
        and streamlet in (None, each["metadata"]["labels"].get("app.kubernetes.io/name"))
    ]
    return found


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def containers(workload):
    pod = pod_of(workload)
    return {each["name"]: each for each in pod.get("initContainers", []) + pod["containers"]}


def _expand(text, variables):
    """Kubernetes's rule: `$$` is `$`, and `$(NAME)` is an earlier variable if there is one."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda found: "$" if found[0] == "$$" else variables.get(found[1], found[0]),
        text,
    )


def environment(container, secret_data, namespace="shop"):
    """The container's variables. `secret_data` is {secret's name: {key: text}}."""
    fields = {
        "metadata.name": "pod-1",
        "metadata.namespace": namespace,
        "status.podIP": "127.0.0.1",
    }
    variables = {}
    for entry in container.get("env", []):
        source = entry.get("valueFrom", {})
        if "fieldRef" in source:
            variables[entry["name"]] = fields[source["fieldRef"]["fieldPath"]]
        elif reference := source.get("secretKeyRef"):
            data = secret_data[reference["name"]]
            if reference["key"] in data or not reference.get("optional"):
                variables[entry["name"]] = data[reference["key"]]
        else:
            variables[entry["name"]] = _expand(entry["value"], variables)
    return variables


def start(processes, container, secret_data, namespace="shop", **more):
    """Run the container's command with its variables and `more`, and none of ours."""
    variables = environment(container, secret_data, namespace) | more
    program, *words = container["command"] + container.get("args", [])
    command = [Path(sys.executable).with_name(program), *(_expand(w, variables) for w in words)]
    assignments = [f"{name}={value}" for name, value in variables.items()]
    return processes.start(["env", "-i", *assignments, *command], name=container["name"])


def installed(name, commands):
    """The `bin` folder of something that is installed once into the user's cache."""
    home = cache_folder() / name
    home.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "finished").exists():
            shutil.rmtree(home, ignore_errors=True)
            for command in commands(home):
                if not shutil.which(command[0]):
                    skip_or_fail(f"{name} is installed with {command[0]}, which is not on PATH")
                result = subprocess.run(command, capture_output=True, text=True)
                assert result.returncode == 0, f"cannot install {name}: {result.stderr[-1000:]}"
            (home / "finished").touch()
    return home / "bin"


def validator():
    def commands(home):
        yield [sys.executable, "-m", "venv", home]
        yield [home / "bin/python", "-m", "pip", "install", "kubernetes-validate==1.37.0"]

    return installed("kubernetes-validate-1.37.0", commands) / "kubernetes-validate"


def _servers():
    def commands(home):
        channel = ["--override-channels", "--channel", "conda-forge"]
        packages = [f"kubernetes-server={KUBERNETES}", "etcd"]
        yield ["micromamba", "create", "--yes", "--prefix", home, *channel, *packages]

    return installed(f"kubernetes-{KUBERNETES}", commands)


class ApiServer:
    """kube-apiserver and etcd on loopback, with RBAC and Pod Security on. No pod ever runs."""

    def __init__(self, processes, folder):
        programs, authority = _servers(), Identity("authority")
        own = Identity("api", authority)
        self.port = free_port()
        self.authority = save(folder / "ca.crt", authority.pem)
        self._admin = secrets.token_hex()
        store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        key = save(folder / "key.pem", own.key_pem())
        certificate = save(folder / "api.crt", own.pem)
        tokens = save(folder / "tokens.csv", f"{self._admin},admin,1,system:masters\n")
        processes.start(
            [
                programs / "etcd",
                f"--data-dir={folder / 'etcd'}",
                f"--listen-client-urls={store}",
                f"--advertise-client-urls={store}",
                f"--listen-peer-urls={peer}",
                f"--initial-advertise-peer-urls={peer}",
                f"--initial-cluster=default={peer}",
            ]
        )
        self._server = processes.start(
            [
                programs / "kube-apiserver",
                f"--etcd-servers={store}",
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                f"--secure-port={self.port}",
                f"--tls-cert-file={certificate}",
                f"--tls-private-key-file={key}",
                f"--token-auth-file={tokens}",
                "--authorization-mode=RBAC",
                "--service-cluster-ip-range=10.0.0.0/24",
                "--service-account-issuer=https://127.0.0.1",
                f"--service-account-key-file={certificate}",
                f"--service-account-signing-key-file={key}",
            ]
        )
        wait_until(self._is_ready, "the API server to be ready", timeout=120)

    def _is_ready(self):
        assert self._server.running, self._server.output[-2000:]
        try:
            return self.call("GET", "/readyz")[0] == 200
        except OSError:
            return False

    def call(self, method, path, body=None, token=None):
        """(status, text, warnings). A body given as text is sent as YAML."""
        context = ssl.create_default_context(cafile=self.authority)
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, context=context, timeout=30
        )
        headers = {
            "Authorization": f"Bearer {token or self._admin}",
            "Content-Type": "application/yaml" if isinstance(body, str) else "application/json",
        }
        try:
            sent = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, f"{path}?fieldValidation=Strict", sent, headers)
            response = connection.getresponse()
            return response.status, response.read().decode(), response.getheader("Warning")
        finally:
            connection.close()

    def create(self, path, body):
        status, text, warnings = self.call("POST", path, body)
        assert (status, warnings) == (201, None), text
        return json.loads(text)

    def restricted_namespace(self, name):
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        self.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})

    def apply(self, text, namespace):
        """Each document is sent as it was printed, so that Kubernetes's own parser reads it."""
        created = []
        for document in text.split("\n---\n"):
            head = yaml.safe_load(document)
            root = "api" if head["apiVersion"] == "v1" else "apis"
            path = f"/{root}/{head['apiVersion']}/namespaces/{namespace}/{head['kind'].lower()}s"
            created.append(self.create(path, document))
        return created
