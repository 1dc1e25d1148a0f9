import os
import socket
import subprocess
import sys

import pytest

from slidesurv import InputError
from slidesurv.cluster import task_resources
from slidesurv.compute import device_name, map_tasks, resolve_device, usable_cores


def test_one_process_runs_tasks_here_as_they_are_asked_for():
    started = []
    results = map_tasks(lambda task: started.append(task) or -task, [1, 2, 3])
    assert (next(results), started) == (-1, [1])
    assert list(results) == [-2, -3]


def test_several_processes_return_every_result():
    results = list(map_tasks(lambda task: (task, os.getpid()), range(5), processes=2))
    assert sorted(task for task, _ in results) == [0, 1, 2, 3, 4]
    assert os.getpid() not in {pid for _, pid in results}


def test_a_wrong_ray_address_is_refused_at_once():
    pytest.importorskip("ray")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{deaf.getsockname()[1]}", "locl"):
            with pytest.raises(InputError, match=f"--ray {address}: cannot join that cluster"):
                list(map_tasks(abs, [1], ray=address))


def test_devices():
    assert device_name("cpu") == "cpu"
    assert device_name("auto") == str(resolve_device("auto"))
    for name in ("cuda:99", "gpu"):
        with pytest.raises(InputError, match=f"--device {name} is not on this machine"):
            device_name(name)


def test_a_workers_share_limits_the_cores(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    for share, cores in {"": 8, "2": 2, "64": 8, "0": 8, "4,2": 8}.items():
        monkeypatch.setenv("OMP_NUM_THREADS", share)
        assert usable_cores() == cores


def test_a_task_takes_a_gpu_and_cores_that_every_gpu_node_can_give():
    def node(alive=True, **resources):
        return {"Alive": alive, "Resources": resources}

    nodes = [node(CPU=4.0), node(CPU=64.0, GPU=4.0), node(CPU=12.0, GPU=2.0), node(False, CPU=1.0, GPU=1.0)]
    assert task_resources(nodes, "auto") == {"num_gpus": 1, "num_cpus": 6}
    assert task_resources(nodes, "cpu") == task_resources(nodes[:1], "auto") == {"num_gpus": 0, "num_cpus": 1}
    with pytest.raises(InputError, match="the Ray cluster has no GPU"):
        task_resources(nodes[:1], "cuda")
    with pytest.raises(InputError, match="Ray picks each task's GPU"):
        task_resources(nodes, "cuda:1")


def test_a_worker_that_is_replaced_for_growing_loses_no_task_and_gives_no_warning():
    script = """
import sys, time
from slidesurv.compute import map_tasks

def grow(number):
    vars(sys).setdefault("ballast", []).append(b"x" * 350_000_000 * (number > 1))
    time.sleep(1.1)
    return number

print(sorted(map_tasks(grow, range(6), processes=2)))
"""
    command = [sys.executable, "-W", "error::UserWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout.strip(), done.stderr) == ("[0, 1, 2, 3, 4, 5]", "")
