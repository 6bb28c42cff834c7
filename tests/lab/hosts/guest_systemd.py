"""The daemon's unit and the recipe for a service, under a real systemd. Only `make test-kernels`
runs this: a service manager is given no machine but an emulated one."""

import json
import re

import pytest
from engines import write
from service_manager import Systemd
from workload import Workload

from lab.network import DENIED
from lab.system import wait_for
from lab.world import CHECKOUT

POLICY = "/etc/postern/agent.yaml"

# The service tries both hosts as it starts, and again at each `systemctl reload`.
ATTEMPT = f"""
    reach() {{ if : 2>/dev/null >/dev/tcp/$1/7; then echo ok; else echo denied; fi; }}
    echo tried: $(reach {DENIED.v4}) $(reach allowed.test)
"""
# Two requests on one decrypted connection, with a line of input between them.
KEPT_ALIVE = r"""
    exec 3<>/dev/tcp/allowed.test/80
    printf 'HEAD / HTTP/1.1\r\nHost: allowed.test\r\n\r\n' >&3
    read -r status <&3; echo "$status"; read -r
    printf 'PUT / HTTP/1.1\r\nHost: allowed.test\r\nConnection: close\r\n\r\n' >&3
    cat <&3
"""
AGENT = """
[Service]
ExecStart=/bin/bash -c '. {home}/attempt; exec sleep 600'
ExecReload=/bin/bash {home}/attempt
StandardOutput=append:{home}/attempts
StandardError=append:{home}/errors
Restart=on-abnormal
"""


@pytest.fixture
def system(examples, tmp_path):
    units = tmp_path / "units"
    with examples("docs/recipes/systemd.md") as page:
        recipe = page.block("[Unit]", {"User=agent": "User=tester"})
    write(units / "postern.service", (CHECKOUT / "tools/packaging/postern.service").read_text())
    write(units / "agent.service", AGENT.format(home=tmp_path))
    write(units / "agent.service.d/override.conf", recipe)
    write(tmp_path / "attempt", ATTEMPT)
    write(tmp_path / "attempts", "")
    write(POLICY, {"allow": ["allowed.test:7"]})
    work = Workload(None)
    running = Systemd(work.path, units)
    yield running
    work.remove()
    running.process.wait()
    print((tmp_path / "errors").read_text())


def test_the_recipe_guards_each_life_of_a_service(system, tmp_path, wire):
    def attempts(count):
        def lines():
            return re.findall(r"tried: (.*)\n", (tmp_path / "attempts").read_text())

        wait_for(lambda: len(lines()) >= count, f"attempt {count}")
        return lines()

    def sandboxes():
        return [each["name"] for each in json.loads(system("postern ls --json"))["sandboxes"]]

    system("systemctl start agent")
    attempts(1)
    system("systemctl restart agent")
    attempts(2)
    system("systemctl kill --signal=KILL agent")
    attempts(3)
    system("systemctl daemon-reload")
    system("systemctl reload postern agent")
    assert attempts(4) == ["denied ok"] * 4 and sandboxes() == ["agent"]
    assert "warning" not in (tmp_path / "errors").read_text()
    assert json.loads(system("postern status --json agent"))["coverage"] == "full"

    with system.popen("postern", "run", "--allow", "{to: allowed.test, http: [read]}", "--",
                      "bash", "-c", KEPT_ALIVE) as client:
        assert client.stdout.readline().startswith("HTTP/1.1 200")
        system("systemctl restart postern")
        assert "HTTP/1.1 403" in client.communicate("\n", 120)[0]

    system("systemctl kill --signal=KILL postern")
    wait_for(lambda: system("systemctl show --value -p NRestarts postern") == "1", "a restart")
    system("systemctl start postern")
    system("systemctl reload agent")
    assert attempts(5)[-1] == "denied ok"

    system("systemctl stop postern")
    system("systemctl reload agent")
    assert attempts(6)[-1] == "denied denied", "with no daemon, look-ups fail"

    write(POLICY, "allow: [")
    assert system.call("systemctl restart agent").returncode == 1
    assert "agent.yaml:" in (tmp_path / "errors").read_text()
    wait_for(lambda: sandboxes() == [], "the last sandbox to end")
    assert len(attempts(6)) == 6 and wire.packets(*DENIED) == []


def test_a_daemon_on_demand_gets_a_scope_that_outlasts_its_starter(system, tmp_path):
    def scopes():
        return system("find /sys/fs/cgroup -name postern-daemon-*").split()

    write(tmp_path / "job", "postern attach --pid $$ --name job --allow allowed.test:7 || exit\n"
                            f"{ATTEMPT}\nexec sleep 600")
    for unit, command in ("job", f"bash {tmp_path}/job"), ("other", "sleep 600"):
        system(f"systemd-run --unit={unit} -p StandardOutput=append:{tmp_path}/attempts "
               f"-p StandardError=append:{tmp_path}/errors {command}")
    wait_for(lambda: "tried: " in (tmp_path / "attempts").read_text(), "the attempt")
    assert "tried: denied ok" in (tmp_path / "attempts").read_text()
    [scope] = scopes()
    system("postern attach --unit other --name other")
    members = system(f"cat {scope}/cgroup.procs")
    system("systemctl stop job")
    assert system(f"cat {scope}/cgroup.procs") == members != ""
    system("systemctl stop other")
    wait_for(lambda: scopes() == [], "the scope to go with the idle daemon")
