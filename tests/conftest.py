import pytest


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on the loopback address, shared by every test."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=50,
    ) as running:
        yield running


@pytest.fixture
def client(cluster):
    """The default client during one test."""
    from distributed import Client

    with Client(cluster) as connected:
        connected.wait_for_workers(2, timeout=120)
        yield connected
