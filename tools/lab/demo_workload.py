#!/usr/bin/python3 -S
"""What each sandbox of `make demo-ui` runs: curl, again and again, as $PLAN says."""

import json
import os
import random
import subprocess
import sys
import threading
import time


def repeat(url: str, pause: float, kibibytes: int, deadline: float) -> None:
    """Both the pause and the size of the upload vary around the given ones."""
    upload = ["--data-binary", "@-", "--header", "Expect:"] if kibibytes else []
    wait = random.uniform(0, min(pause, 8))
    while time.monotonic() + wait < deadline:
        time.sleep(wait)
        subprocess.run(["curl", "--silent", "--http1.1", "--max-time", "90", *upload, url],
                       input=bytes(int(kibibytes * random.uniform(512, 1536))),
                       stdout=subprocess.DEVNULL)
        wait = random.expovariate(1 / pause)


def main() -> None:
    sys.stdin.read()
    plan = json.loads(os.environ["PLAN"])
    for call in plan["calls"]:
        threading.Thread(target=repeat, args=(*call, plan["deadline"]), daemon=True).start()
    time.sleep(max(0, plan["deadline"] - time.monotonic()))


if __name__ == "__main__":
    main()
