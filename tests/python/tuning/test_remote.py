"""A real tracker and servers, on loopback."""

import contextlib
import socket
import time

import pytest
from tvm import rpc
from tvm.rpc.tracker import Tracker as TrackerProcess

import tvmx
from irregular import kernel
from tvmx.records.journal import FILE_NAME, read_histories
from tvmx.tuning.remote import Tracker
from tvmx.tuning.rounds import Rounds

HOST = "127.0.0.1"


@pytest.fixture
def farm(monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError  # spares each process seconds")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with contextlib.ExitStack() as stack:
        tracker = TrackerProcess(HOST, port=19190, port_end=19290, silent=True)
        stack.callback(tracker.terminate)
        servers = []
        for _ in range(2):
            options = {"tracker_addr": (HOST, tracker.port), "key": "farm", "silent": True}
            servers.append(rpc.Server(HOST, port=19290, port_end=19390, **options))
            stack.callback(servers[-1].terminate)
        while len(rpc.connect_tracker(HOST, tracker.port).summary()["server_info"]) < 2:
            time.sleep(0.05)
        yield f"{HOST}:{tracker.port}", servers


def test_a_search_outlives_one_server_and_keeps_its_trials_when_all_are_gone(
    farm, tmp_path, monkeypatch
):
    address, servers = farm
    func, record = kernel(["reduce"]), Rounds._record
    with pytest.raises(OSError, match=r"no server with the key 'other', only \['farm'\]"):
        tvmx.tune(func, "llvm", tmp_path, rpc=f"{address}/other")
    assert Tracker.parse(f"{address}/farm").count_servers() == 2

    def record_and_kill(rounds, task, trial):
        record(rounds, task, trial)
        if len(task.trials) in (1, 6):
            servers.pop().terminate()

    monkeypatch.setattr(Rounds, "_record", record_and_kill)
    monkeypatch.setattr("tvmx.tuning.tuner._MOST_BUILDERS", 1)
    with pytest.raises(OSError, match="no server with the key 'farm'"):
        tvmx.tune(func, "llvm", tmp_path, max_trials=99, rpc=f"{address}/farm")
    (history,) = read_histories(tmp_path / FILE_NAME).values()
    errors = [trial.error for trial in history.trials[1:7]]
    assert len(errors) == 6
    assert errors.count(None) >= 5, errors
    assert tvmx.explain(func, "llvm", tmp_path)[0].records


def test_a_missing_tracker_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind((HOST, 0))
        address = f"{HOST}:{closed.getsockname()[1]}"
        with pytest.raises(OSError, match=f"no RPC tracker answers at {address}"):
            tvmx.tune(kernel(["map"]), "llvm", tmp_path, rpc=f"{address}/farm")
