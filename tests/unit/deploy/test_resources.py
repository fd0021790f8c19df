import pytest

from deploy.services import capacity
from fedtab.base.resources import MB, available_cpus, available_memory
from fedtab.errors import FedtabError

VERSION_2 = {
    "memory.max": 1000 * MB,
    "memory.current": 400 * MB,
    "memory.stat": f"anon 1\nshmem {MB}\ninactive_file {30 * MB}\nactive_file {60 * MB}\n"
    f"slab_reclaimable {10 * MB}",
    "cpu.max": "150000 100000",
}
VERSION_1 = {
    "memory.limit_in_bytes": 1000 * MB,
    "memory.usage_in_bytes": 400 * MB,
    "memory.stat": f"inactive_file 1\ntotal_inactive_file {30 * MB}\ntotal_active_file {70 * MB}",
    "cpu.cfs_quota_us": 50000,
    "cpu.cfs_period_us": 100000,
}


@pytest.mark.parametrize("group", [VERSION_1, VERSION_2])
def test_container_limits_count_and_their_cache_is_free(tmp_path, group):
    for name, content in group.items():
        (tmp_path / name).write_text(f"{content}\n")
    assert available_memory(tmp_path) == (1000 - 400 + 100) * MB
    assert available_cpus(tmp_path) == 1


def test_requests_are_sized_by_the_scarcer_of_memory_and_cpus(tmp_path, monkeypatch):
    (table := tmp_path / "a.csv").touch()
    fixed = capacity.COORDINATOR_BYTES + capacity.RAY_BYTES
    monkeypatch.setattr(capacity, "available_cpus", lambda: 4)
    for room, workers in ((3, 3), (100, 4)):
        memory = fixed + room * capacity.SITE_BYTES
        monkeypatch.setattr(capacity, "available_memory", lambda memory=memory: memory)
        assert capacity.simulation_workers([table] * 50) == workers


@pytest.mark.parametrize("check", ["simulation_workers", "require_memory_for_sites"])
def test_a_request_that_cannot_be_met_is_refused_with_both_figures(tmp_path, monkeypatch, check):
    (table := tmp_path / "a.csv").touch()
    monkeypatch.setattr(capacity, "available_memory", lambda: 1200 * MB)
    with pytest.raises(FedtabError, match=r"need about [\d,]+ MB of memory, but 1,200 MB is"):
        getattr(capacity, check)([table] * 50)
