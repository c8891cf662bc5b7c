import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import cropfed
from cropfed.simulations.host import end_descendants
from tests.helpers import CHECKOUT, COMMAND

FLWR = Path(sys.executable).with_name("flwr")


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(running, processes))


@pytest.fixture
def long_run(leaves, tmp_path):
    """A simulation in the middle of its rounds, and all the processes below it."""
    command = [*COMMAND, "simulate", leaves, "--out", tmp_path / "run", "--method", "head", "--rounds", "5000"]
    # A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    signal.signal(signal.SIGINT, earlier)
    try:
        wait_until((tmp_path / "run/checkpoint/round-00002.json").exists)
        yield process, psutil.Process(process.pid).children(recursive=True)
    finally:
        process.kill()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_ctrl_c_or_a_kill_leaves_no_process_behind(long_run, number, code):
    process, below = long_run
    folder = Path(below[0].cwd())
    assert any("ray" in each.name() for each in below)
    assert not re.search("deprecat", (folder / "flower.log").read_text(), re.IGNORECASE)
    os.killpg(process.pid, number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == code
    if number == signal.SIGKILL:
        wait_until(lambda: not alive(below))
    assert not alive(below) and not folder.exists()


def test_a_crash_of_flower_fails_the_run_and_leaves_no_process(long_run):
    process, below = long_run
    next(each for each in below if "flwr-simulation" in " ".join(each.cmdline())).kill()
    assert "Flower stopped" in process.communicate(timeout=30)[1]
    assert process.returncode == 1
    assert not alive(below)


def test_an_app_that_cannot_start_is_reported(leaves, tmp_path, monkeypatch):
    monkeypatch.setattr("cropfed.common.bundle.CLIENT_APP", "cropfed.client.app:nothing")
    with pytest.raises(cropfed.CropfedError, match="Flower stopped"):
        cropfed.simulate(leaves, tmp_path / "run")


@pytest.fixture
def traced(tmp_path):
    """Runs a command with only loopback to reach, and returns every address that it tried."""
    if not all(map(shutil.which, ("strace", "unshare", "ip"))) or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("needs strace, ip and network namespaces")

    def run(*command, **options):
        log = tmp_path / "calls"
        strace = [
            "strace",
            "-f",
            "--seccomp-bpf",
            "-qq",
            "-e",
            "trace=connect,bind,sendto,sendmsg",
            "-s",
            "0",
            "-o",
            log,
        ]
        inside = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *strace, *command]
        subprocess.run(inside, check=True, timeout=400, **options)
        return set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', log.read_text()))

    return run


LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_simulation_touches_only_loopback(traced, trained, leaves, tmp_path):
    bare = {name: value for name, value in os.environ.items() if not name.startswith(("FLWR_", "RAY_"))}
    addresses = traced(*COMMAND, "simulate", leaves, "--out", tmp_path / "run", env=bare)
    assert "127.0.0.1" in addresses and addresses <= LOOPBACK


def test_flwr_run_from_the_checkout(traced, leaves, tmp_path):
    cropfed.train(leaves, tmp_path / "prepares-the-trunk", recipe="rice-paper", rounds=1)
    config = f'photos="{leaves}" out="{tmp_path}/run" recipe="rice-paper" rounds=2 partition="dirichlet"'
    before = (CHECKOUT / "pyproject.toml").read_bytes()
    code = "from tests.simulations.test_processes import flwr_run; import sys; flwr_run(*sys.argv[1:])"
    assert traced(sys.executable, "-c", code, tmp_path, config, cwd=CHECKOUT) <= LOOPBACK
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert (len(result["farms"]), len(result["rounds"]), result["recipe"]["partition"]) == (3, 2, "dirichlet")
    assert (tmp_path / "run/report.html").exists()
    assert (CHECKOUT / "pyproject.toml").read_bytes() == before


def flwr_run(folder, config):
    """`flwr run .` as a user types it, and then the end of the SuperLink that it leaves running."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    own = {"FLWR_HOME": f"{folder}/flwr", "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port)}
    own["PATH"] = f"{FLWR.parent}{os.pathsep}{os.environ['PATH']}"
    command = [FLWR, "run", ".", "--stream", "-c", config, "--federation-config", "num-supernodes=3"]
    process, started = psutil.Popen(command, env=os.environ | own), set()
    while process.poll() is None:
        started.update(process.children(recursive=True))
        time.sleep(0.1)
    end_descendants(psutil.Process(), started)
