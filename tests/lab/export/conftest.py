from contextlib import closing

import pytest

from collector import Collector, install_exporter


@pytest.fixture
def collector(binary):
    install_exporter()
    with closing(Collector()) as made:
        yield made
