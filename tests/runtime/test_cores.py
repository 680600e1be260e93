"""The number of threads follows affinity, a container's quota and the user's choice."""

import os

import pytest

from liftgpu import DeviceError
from liftgpu.runtime.support import cores

V2 = "30 25 0:26 {top} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "37 36 0:33 {top} /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "38 36 0:34 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "39 36 0:35 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)


def quota_in(root, groups, mounts, files):
    tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts, **tree}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text.encode("latin-1"))
    return cores.quota(root)


def version_1(folder, allowed, period=100000):
    return {
        f"{folder}/cpu.cfs_quota_us": f"{allowed}\n",
        f"{folder}/cpu.cfs_period_us": f"{period}\n",
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("200000 100000\n", 2),
        ("250000 100000\n", 3),
        ("1000 100000\n", 1),
        ("200000 50000\n", 4),
        ("max 100000\n", None),
        *((text, None) for text in ("", "200000", "1 2 3", "200000 0", "0 100000", "\xff \xfe")),
    ],
)
def test_version_2(tmp_path, text, expected):
    assert quota_in(tmp_path, "0::/\n", V2.format(top="/"), {"cpu.max": text}) == expected


@pytest.mark.parametrize(
    ("allowed", "period", "expected"),
    [(150000, 100000, 2), (-1, 100000, None), (150000, "", None), ("x", 100000, None)],
)
def test_version_1(tmp_path, allowed, period, expected):
    groups = "4:cpu,cpuacct:/job\n3:cpuset:/other\n1:name=systemd:/other\n0::/\n"
    files = version_1("cpu,cpuacct/job", allowed, period)
    files |= version_1("cpu,cpuacct/other", 1000) | version_1("cpuset/job", 1000)
    assert quota_in(tmp_path, groups, V1.format(top="/"), files) == expected


@pytest.mark.parametrize(("outer", "inner", "expected"), [(3, 8, 3), (8, 3, 3), (5, "max", 5)])
def test_the_tightest_of_a_group_and_its_ancestors(tmp_path, outer, inner, expected):
    files = {"a/cpu.max": f"{outer} 1", "a/b:c/d/cpu.max": f"{inner} 1", "a/e/cpu.max": "1 1"}
    assert quota_in(tmp_path, "0::/a/b:c/d\n", V2.format(top="/"), files) == expected


@pytest.mark.parametrize(
    ("group", "top", "expected"),
    [
        ("/docker/1f", "/docker/1f", 4),
        ("/docker/1f/job", "/docker/1f", 2),
        ("/my jobs/job", r"/my\040jobs", 2),
        ("/docker/1f", "/", 4),
        ("/", "/docker/1f", 4),
        ("/../cpuset", "/", 4),
    ],
)
def test_a_container_sees_only_a_subtree(tmp_path, group, top, expected):
    files = version_1("cpu,cpuacct", 400000) | version_1("cpu,cpuacct/job", 200000)
    files |= version_1("cpuset", 1000)
    assert quota_in(tmp_path, f"4:cpu,cpuacct:{group}\n", V1.format(top=top), files) == expected


def test_what_cannot_be_read_is_no_limit(tmp_path):
    mounts, files = V2.format(top="/"), {"cpu.max": "1 1"}
    assert cores.quota(tmp_path / "nothing") is None
    assert quota_in(tmp_path / "groups", "nonsense\n::\n", mounts, files) is None
    assert quota_in(tmp_path / "mounts", "0::/\n", "- cgroup2\n", files) is None
    assert quota_in(tmp_path / "folder", "0::/\n", mounts, {"cpu.max/x": "1 1"}) is None


def test_the_quota_is_read_once(tmp_path):
    for text in ("2 1", "7 1"):
        assert quota_in(tmp_path, "0::/\n", V2.format(top="/"), {"cpu.max": text}) == 2


@pytest.mark.parametrize(
    ("quota", "chosen", "expected"), [(None, "", 8), (3, "", 3), (20, "", 8), (3, "12", 12)]
)
def test_thread_count(monkeypatch, quota, chosen, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(cores, "quota", lambda: quota)
    monkeypatch.setenv("LIFTGPU_NUM_THREADS", chosen)
    assert cores.thread_count() == expected


@pytest.mark.parametrize("chosen", ["0", "-1", "two", "4097"])
def test_a_bad_choice_is_refused(monkeypatch, chosen):
    monkeypatch.setenv("LIFTGPU_NUM_THREADS", chosen)
    with pytest.raises(DeviceError, match="from 1 to 4096"):
        cores.thread_count()
