"""Control groups, on mock /proc and /sys trees."""

import pytest

from teracp.machine import cgroups, memory, threads

V2 = "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "31 24 0:27 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "32 24 0:28 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
)
CASES = {
    "Slurm, version 2": (
        "0::/slurm/job_7/step_0/task_0",
        V2,
        {
            "slurm/job_7/memory.max": 5_000_000,
            "slurm/job_7/step_0/memory.max": 7_000_000,
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_8/memory.max": 1,
            "slurm/cpu.max": "250000 100000",
            "slurm/job_7/cpu.max": "max 100000",
        },
    ),
    "Slurm, version 1": (
        "5:memory:/slurm/job_7/step_0\n4:cpu,cpuacct:/other\n3:cpuset:/small\n0::/",
        V1.format(top="/"),
        {
            "memory/slurm/job_7/memory.limit_in_bytes": 5_000_000,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": 9223372036854771712,
            "cpu,cpuacct/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/small/cpu.cfs_quota_us": 1,
            "cpu,cpuacct/other/cpu.cfs_quota_us": 150_000,
            "cpu,cpuacct/other/cpu.cfs_period_us": 50_000,
        },
    ),
    "Docker, version 2": ("0::/", V2, {"memory.max": 5_000_000, "cpu.max": "300000 100000"}),
    "Docker, version 1": (
        "5:memory:/docker/abc/inner\n4:cpu,cpuacct:/docker/abc",
        V1.format(top="/docker/abc"),
        {
            "memory/inner/memory.limit_in_bytes": 5_000_000,
            "cpu,cpuacct/cpu.cfs_quota_us": 300_000,
            "cpu,cpuacct/cpu.cfs_period_us": 100_000,
        },
    ),
    "a name from outside": ("0::/../../x", V2, {"memory.high": 5_000_000, "cpu.max": "300000 100000"}),
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(threads, "allowed_cores", lambda: set(range(64)))

    def make(membership, mounts, limits):
        files = {f"sys/fs/cgroup/{name}": value for name, value in limits.items()}
        for name, value in (files | {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{value}\n")

    return make


@pytest.mark.parametrize("case", CASES)
def test_the_tightest_limit_above_the_process_counts(machine, case):
    machine(*CASES[case])
    assert (memory.total(), memory.budget(None), threads.cores()) == (5_000_000, 3_000_000, 3)


def test_a_changed_limit_is_seen(machine):
    for limit, cores in ((5_000_000, 50), (1000, 1)):
        machine("0::/", V2, {"memory.max": limit, "cpu.max": f"{limit} 100000"})
        assert (memory.total(), threads.cores()) == (limit, cores)


def test_without_control_groups_the_whole_machine_counts(machine):
    assert (memory.total(), threads.cores()) == (pytest.importorskip("psutil").virtual_memory().total, 64)
