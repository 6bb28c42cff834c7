"""etcd, the API server, the controllers and the scheduler, on the lab's near side."""

import http.client
import json
import ssl
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..system import LabError, directory, sh

ADDRESS, PORT = "10.0.9.254", 6443
SERVICES, API_SERVICE, DNS_SERVICE = "10.96.0.0/24", "10.96.0.1", "10.96.0.10"
PODS = "10.244.0.0/16"
PATIENCE = 120

T = TypeVar("T")


def home() -> Path:
    return directory("cluster")


def log_of(name: str) -> Path:
    return directory("cluster/logs") / name


def until(condition: Callable[[], T], what: str, seconds: float = PATIENCE) -> T:
    """As `wait_for`, but it asks less often: each question takes CPU from the cluster."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
    return value


def spawn(name: str, *argv: object) -> "subprocess.Popen[bytes]":
    with log_of(name).open("a") as log:
        return subprocess.Popen([str(word) for word in argv], stdin=subprocess.DEVNULL, stdout=log,
                                stderr=log, start_new_session=True)


def write_json(path: Path, value: object) -> Path:
    path.write_text(json.dumps(value))
    return path


def _issue(name: str, subject: str, *options: object) -> None:
    sh("openssl", "req", "-x509", "-config", "/dev/null", "-days", "2", "-nodes", "-subj", subject,
       "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
       "-keyout", home() / f"{name}.key", "-out", home() / f"{name}.pem", *options)


def _sign(name: str, subject: str, *options: object) -> None:
    _issue(name, subject, "-CA", home() / "ca.pem", "-CAkey", home() / "ca.key", *options)


def kubeconfig(name: str, subject: str) -> Path:
    """Makes a user of the cluster."""
    _sign(name, subject)
    server = {"server": f"https://{ADDRESS}:{PORT}", "certificate-authority": "ca.pem"}
    user = {"client-certificate": f"{name}.pem", "client-key": f"{name}.key"}
    return write_json(home() / f"{name}.conf", {
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": server}], "users": [{"name": name, "user": user}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}]})


class ApiError(LabError):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(f"{status}: {text}")
        self.status = status


class ControlPlane:
    def __init__(self) -> None:
        _issue("ca", "/CN=Lab cluster", "-addext", "basicConstraints=critical,CA:true",
               "-addext", "keyUsage=critical,keyCertSign", "-addext", "subjectKeyIdentifier=hash")
        _sign("api", "/CN=api", "-addext", "authorityKeyIdentifier=keyid", "-addext",
              f"subjectAltName=IP:{ADDRESS},IP:{API_SERVICE},DNS:kubernetes.default.svc")
        sh("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout",
           "-out", home() / "tokens.key")
        self.admin = kubeconfig("admin", "/O=system:masters/CN=admin")
        self._tls = ssl.create_default_context(cafile=home() / "ca.pem")
        self._tls.load_cert_chain(home() / "admin.pem", home() / "admin.key")
        write_json(home() / "audit.json", {
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy",
            "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts:postern"]}]})
        self._processes = [spawn(
            "etcd", "etcd", f"--data-dir={home()}/etcd", "--heartbeat-interval=20",
            "--election-timeout=100")]
        self._start_api_server()

    def _start_api_server(self) -> None:
        at = home()
        self._api_server = spawn(
            "kube-apiserver", "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}", f"--service-cluster-ip-range={SERVICES}",
            "--authorization-mode=Node,RBAC", "--allow-privileged", f"--client-ca-file={at}/ca.pem",
            f"--tls-cert-file={at}/api.pem", f"--tls-private-key-file={at}/api.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={at}/tokens.key",
            f"--service-account-signing-key-file={at}/tokens.key",
            "--kubelet-preferred-address-types=InternalIP",
            f"--kubelet-client-certificate={at}/admin.pem", f"--kubelet-client-key={at}/admin.key",
            f"--audit-policy-file={at}/audit.json", f"--audit-log-path={at}/audit.log")

    def _is_ready(self) -> bool:
        if self._api_server.poll() is not None:
            raise LabError(f"the API server ended:\n{log_of('kube-apiserver').read_text()[-3000:]}")
        try:
            return self.request("GET", "/readyz") == "ok"
        except (OSError, ApiError):
            return False

    def start_controllers(self) -> None:
        until(self._is_ready, "the API server")
        common = [f"--kubeconfig={self.admin}", "--leader-elect=false", "--secure-port=0",
                  "--kube-api-qps=500", "--kube-api-burst=500"]
        self._processes += [
            spawn("kube-scheduler", "kube-scheduler", *common),
            spawn("kube-controller-manager", "kube-controller-manager", *common,
                  f"--root-ca-file={home()}/ca.pem", f"--flex-volume-plugin-dir={home()}/flex",
                  "--controllers=daemonset,deployment,replicaset,job,endpointslice,namespace,"
                  "garbagecollector,serviceaccount,root-ca-cert-publisher,nodelifecycle",
                  "--node-monitor-period=1s", "--node-monitor-grace-period=10m")]

    def stop_api_server(self) -> None:
        self._api_server.kill()
        self._api_server.wait()

    def restart_api_server(self) -> None:
        self._start_api_server()
        until(self._is_ready, "the API server")

    def request(self, method: str, path: str, body: object = None) -> str:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection = http.client.HTTPSConnection(ADDRESS, PORT, context=self._tls, timeout=60)
        try:
            connection.request(method, path, None if body is None else json.dumps(body),
                               {"Content-Type": kind})
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        finally:
            connection.close()
        if response.status >= 300:
            raise ApiError(response.status, text)
        return text

    def audited(self) -> list[Any]:
        """The stages of every request that Postern's service accounts have made."""
        return [json.loads(line) for line in (home() / "audit.log").read_text().split("\n")[:-1]]

    def stop(self) -> None:
        for process in self._api_server, *self._processes:
            process.kill()
            process.wait()
