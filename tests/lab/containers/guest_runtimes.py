"""`oci-runtime` around real crun and runsc. Only `make test-kernels` runs this: runsc needs an
older kernel, and crun a machine whose limits it may raise."""

import pytest
from engines import Bundle
from routed import behind_veth

from lab.network import DENIED

FETCH = f"for host in {DENIED.v4} allowed.test; do busybox wget -qO- http://$host/ 2>&1; done"


@pytest.mark.parametrize("runtime, refusal", [("crun", "not permitted"), ("runsc", "refused")])
def test_a_container_is_guarded_from_its_start(runtime, refusal, postern, far, wire, tmp_path):
    with behind_veth(far) as inside:
        bundle = Bundle(tmp_path, ["sh", "-c", FETCH], netns=inside)
        life = postern.cli("oci-runtime", "--allow", "allowed.test", "--", runtime,
                           f"--root={tmp_path}/state", "run", "--bundle", bundle.path, bundle.id)
    assert life.status == 0, life.stderr
    denied, allowed = life.stdout.splitlines()
    assert refusal in denied and allowed == "hello from allowed.test"
    assert wire.packets(*DENIED) == [] and postern.logged(verdict="deny", addr=DENIED.v4)
    assert postern.cli("status", bundle.id).status == 1
