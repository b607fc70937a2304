import pytest

from tests.service.postgres import ABSENT, INITDB, Postgres
from tests.service.running import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server on default settings, for the tests that leave it unharmed."""
    shared = Server(tmp_path_factory.mktemp("server"))
    try:
        yield shared.start()
    finally:
        shared.close()


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture(scope="session")
def train(server):
    """Takes a request's fields, and returns the ready model's document."""
    return server.train


@pytest.fixture
def start_server(tmp_path):
    """Takes settings, and returns a server of this test's own."""
    started = []

    def start(**settings):
        started.append(Server(tmp_path / f"server-{len(started)}", **settings))
        return started[-1].start()

    yield start
    for own in started:
        own.close()


@pytest.fixture(scope="session")
def postgres():
    if INITDB is None:
        pytest.skip(ABSENT)
    with Postgres() as running:
        yield running
