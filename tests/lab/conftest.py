"""The fixtures of the lab tests. docs/testing.md describes them."""

import functools
import itertools
import tempfile
from pathlib import Path

import pytest

import leaks
from lab import programs
from lab.api import Api
from lab.network import GATEWAY, STAND_INS
from lab.scripted import ScriptedUpstream
from lab.system import is_sealed, sh
from lab.wire import Wire
from lab.world import USER, World, install, install_postern

pytest.register_assert_rewrite("harness", "examples")
from examples import open_page  # noqa: E402
from guests import Guests, GuestWorkload  # noqa: E402
from harness import AS_USER, Postern  # noqa: E402
from workload import Workload  # noqa: E402

CLIENTS = Path(__file__).with_name("clients")
serial = itertools.count()


def pytest_collection_finish(session):
    if not is_sealed():
        pytest.exit("these tests run only in the lab: use `make test-lab`", returncode=2)


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and reporter.stats and not hasattr(config, "workerinput"):
        passed, failed, errors = ({report.nodeid for report in reporter.stats.get(outcome, [])}
                                  for outcome in ("passed", "failed", "error"))
        print(f"{len(passed - errors)} passed, {len(failed | errors)} failed")


@pytest.fixture(scope="session")
def world():
    return World()


@pytest.fixture(scope="session")
def recorder(world):
    return Wire(world.far)


@pytest.fixture(scope="session")
def binary(world):
    """A copy of $POSTERN that every user can run."""
    install(CLIENTS / "probe.py")
    return install_postern()


@pytest.fixture(scope="session")
def keeper(world, binary):
    """The default instance, for the idle sandbox that keeps its daemon alive between tests."""
    before = leaks.inventory(world.far)
    instance = Postern(binary)
    yield instance
    instance.stop_commands()
    instance.wait_for_daemon_exit()
    instance.check_daemon_log()
    leaks.assert_none_since(before, world.far)


@pytest.fixture
def shared_daemon(keeper):
    if not keeper.daemon_pid():
        keeper.stop_commands()
        keeper.sandbox()
    pid = keeper.daemon_pid()
    yield
    keeper.check_daemon_log()
    assert keeper.daemon_pid() == pid, "the shared daemon ended during the test"


@pytest.fixture(autouse=True)
def clean_lab(request, world, recorder):
    """Each test starts with empty records, and must leave nothing behind."""
    wanted = set(request.fixturenames)
    # The docs' names recur with other addresses, so their tests get an empty DNS cache.
    if {"examples", "postern"} <= wanted:
        request.getfixturevalue("keeper").stop_commands()
        request.getfixturevalue("keeper").wait_for_daemon_exit()
    if "postern" in wanted or ("workload" in wanted and "own_postern" not in wanted):
        request.getfixturevalue("shared_daemon")
    before = leaks.inventory(world.far)
    recorder.start_afresh()
    world.resolver.reset()
    world.web.reset()
    yield
    leaks.assert_none_since(before, world.far)


@pytest.fixture
def postern(binary):
    """The default instance, whose daemon is running already. Its DNS cache outlives a test."""
    instance = Postern(binary)
    yield instance
    instance.stop_commands()


@pytest.fixture
def own_postern(binary, tmp_path):
    """An instance with no daemon yet, for a test that starts, stops or inspects one."""
    instance = Postern(binary, tmp_path / "postern")
    yield instance
    instance.stop_commands()
    instance.wait_for_daemon_exit()
    instance.check_daemon_log()


@pytest.fixture
def workload(request):
    """`workload()` is a new cgroup, for the test's `own_postern` or else its `postern`."""
    own = "own_postern" in request.fixturenames
    instance = request.getfixturevalue("own_postern" if own else "postern")
    made = []

    def make(path=None, guest=None):
        made.append(GuestWorkload(instance, guest) if guest else Workload(instance, path))
        return made[-1]

    yield make
    for each in reversed(made):
        each.remove()
    # Quicker than waiting for the daemon to notice, which it may yet do first.
    for sandbox in instance.json("ls")["sandboxes"]:
        if not sandbox["targets"]:
            result = instance.cli("detach", sandbox["id"])
            assert result.status == 0 or "no sandbox" in result.stderr, result.stderr


@pytest.fixture
def guests(far):
    made = Guests(far)
    with made.undo:
        yield made


@pytest.fixture(params=["cgroup", "link", "plain-link"])
def hook(request):
    """A test may parametrize this itself. "plain-link" is a link with its offloads off."""
    return request.param


@pytest.fixture
def hooked(request, hook, workload):
    """`hooked()` is a new workload, which that kind of hook will guard."""
    if hook == "cgroup":
        return workload
    guests = request.getfixturevalue("guests")
    return lambda: workload(guest=guests.add(offloads=hook == "link"))


@pytest.fixture
def far(world):
    return world.far


@pytest.fixture
def wire(recorder):
    return recorder


@pytest.fixture
def resolver(world):
    return world.resolver


@pytest.fixture
def web(world):
    return world.web


@pytest.fixture(scope="session")
def api_server(world):
    return Api(world.far)


@pytest.fixture
def api(api_server, resolver):
    """The recording origin of lab.api, with empty records. Its names resolve in this test."""
    api_server.reset()
    api_server.publish(resolver)
    return api_server


@pytest.fixture
def upstream(far):
    """A scripted resolver. A policy selects it with {"dns": {"upstream": [upstream.address]}}."""
    server = ScriptedUpstream(far)
    yield server
    server.stop()


@pytest.fixture
def stand_ins(far):
    """Gives the far side the range from which some VPNs answer every name."""
    far.sh("ip", "route", "add", "local", STAND_INS, "dev", "lo")
    sh("ip", "route", "add", STAND_INS, "via", GATEWAY.v4)
    yield
    sh("ip", "route", "del", STAND_INS)
    far.sh("ip", "route", "del", "local", STAND_INS, "dev", "lo")


@pytest.fixture
def fresh_name():
    """Makes names that no cache has seen. By default they resolve to network.CDN."""
    return lambda zone="cdn.test": f"n{next(serial)}.{zone}"


@pytest.fixture
def tmp_path():
    """Unlike pytest's own, this is in the lab, and every user can enter it."""
    path = Path(tempfile.mkdtemp())
    path.chmod(0o755)
    return path


@pytest.fixture
def etc():
    """`etc("resolv.conf", text)` replaces a file in /etc, by rename, until the test ends."""
    originals = {}

    def replace(path, text):
        draft = path.with_name(f".{path.name}.new")
        draft.write_text(text)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.rename(path)

    def write(name, text):
        path = Path("/etc", name)
        originals.setdefault(path, path.read_text() if path.exists() else None)
        replace(path, text)

    yield write
    for path, text in originals.items():
        if text is None:
            path.unlink()
        else:
            replace(path, text)


@pytest.fixture
def sudoers(etc):
    def allow(*defaults):
        lines = ["Defaults !fqdn", *(f"Defaults {line}" for line in defaults)]
        etc("sudoers", "\n".join([*lines, f"{USER} ALL=(ALL) NOPASSWD: ALL", ""]))
    return allow


@pytest.fixture(params=["root", "sudo"])
def caller(request, sudoers):
    """Arguments for Popen: as root, or as a user whom `run` takes through sudo."""
    sudoers()
    return AS_USER if request.param == "sudo" else {}


@pytest.fixture
def examples(binary, sudoers, tmp_path):
    """`with examples("README.md") as page:` runs that page's examples. See fixtures/examples.py."""
    sudoers()
    return functools.partial(open_page, binary=binary, scratch=tmp_path)


@pytest.fixture(scope="session")
def client(world):
    """`client("fetch.c")` is the path of a static program built from clients/, C with musl."""
    return functools.cache(lambda name: programs.build(CLIENTS / name))
