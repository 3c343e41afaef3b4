import os
import socket
from contextlib import suppress
from functools import partial
from itertools import count, islice

import joblib
import pytest

import coverfold as cf
from coverfold.compute import cluster as cluster_module
from coverfold.compute import threads
from coverfold.compute.cluster import connect, map_stream
from coverfold.compute.threads import map_workers, thread_count
from tests.io.models import WIND, table


class Counted:
    """Counts how often this process has packed it."""

    packed = 0

    def __reduce__(self):
        Counted.packed += 1
        return Counted, ()


def whereabouts(_held, task):
    return task, os.getpid(), thread_count(-1)


def die_once(marker):
    """End the calling worker, unless one has been ended already."""
    with suppress(FileExistsError):
        marker.touch(exist_ok=False)
        os._exit(1)


def fatal_at(marker, fatal, work, numbered):
    if numbered[0] == fatal:
        die_once(marker)
    return work(numbered[1])


@pytest.mark.parametrize("on_cluster", [False, True])
def test_an_endless_stream_is_mapped_in_order_and_a_few_at_a_time(on_cluster, client):
    source = count()
    results = map_stream(str, ((task, "x") for task in source), client if on_cluster else None)
    assert list(islice(results, 20)) == [str((task, "x")) for task in range(20)]
    assert next(source) <= 25


def test_a_fits_tasks_run_on_workers_with_one_thread_and_its_arrays_are_sent_once(client):
    packed = []
    for tasks in (2, 30):
        Counted.packed = 0
        with joblib.parallel_config(backend="dask"):
            order, pids, threads = zip(
                *map_workers(partial(whereabouts, Counted()), range(tasks), -1), strict=True
            )
        assert order == tuple(range(tasks))
        assert os.getpid() not in pids
        assert set(threads) == {1}
        packed.append(Counted.packed)
    assert 0 < packed[0] == packed[1]


def test_a_workers_error_is_raised_here(client):
    with pytest.raises(ValueError, match="could not convert string to float: 'b'"):
        list(map_stream(float, ["1", "b"], client))


@pytest.mark.parametrize(
    ("model", "rows", "kills"),
    [
        (cf.ConformalPartition(WIND, bins=1, bandwidth=0.3), 4000, False),
        (cf.PNNRegressor(weighting="forest", n_estimators=6, manifold=WIND, random_state=0), 100, False),
        (cf.ForestRegressor(manifold=WIND, random_state=0), 100, False),
        (cf.ConformalForest(WIND, random_state=0), 100, True),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_cluster_fits_the_same_model_even_if_a_worker_dies(
    model, rows, kills, client, tmp_path, monkeypatch
):
    X, y, _ = table(rows, 0)
    cf.save(model.fit(X, y), tmp_path / "here")
    calls = []

    def spy(work, tasks, client):
        calls.append(len(tasks))
        fatal = partial(fatal_at, tmp_path / "died", 5 if kills else None, work)
        return map_stream(fatal, enumerate(tasks), client)

    monkeypatch.setattr(threads, "map_stream", spy)
    with connect(client.scheduler.address):
        cf.save(model.fit(X, y), tmp_path / "there")
    assert calls
    assert (tmp_path / "died").exists() == kills
    assert (tmp_path / "there").read_bytes() == (tmp_path / "here").read_bytes()


def test_no_address_is_this_process():
    with connect(None) as client:
        assert client is None


def test_an_address_without_a_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster_module, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ValueError, match=f"no Dask scheduler answers at {address}"), connect(address):
            pass


def test_a_malformed_address_is_named():
    with pytest.raises(ValueError, match="no Dask scheduler answers at"), connect("tcp://127.0.0.1:x"):
        pass


def test_workers_with_another_version_or_none_are_refused(client, monkeypatch):
    monkeypatch.setattr(cluster_module, "__version__", "0.0")
    with pytest.raises(ValueError, match=r"but this is 0\.0"), connect(client.scheduler.address):
        pass
    monkeypatch.setattr(cluster_module, "_VERSION", "no_coverfold:__version__")
    with pytest.raises(ValueError, match="install coverfold on the"), connect(client.scheduler.address):
        pass


def test_a_lost_scheduler_is_named(monkeypatch):
    from distributed import LocalCluster

    def tasks():
        yield 1
        doomed.close()
        yield 2

    monkeypatch.setattr(cluster_module, "_SECONDS_TO_CONNECT", 2)
    with (
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as doomed,
        pytest.warns(UserWarning, match="no worker yet"),
        pytest.raises(ConnectionError, match="was lost"),
        connect(doomed.scheduler_address) as client,
    ):
        list(map_stream(str, tasks(), client))
