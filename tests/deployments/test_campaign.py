"""A short campaign of faults. benchmarks/soak.py runs a long one."""

from tests.deployments.campaign import DISK, RUNS, Campaign
from tests.deployments.hosts import Network


def test_runs_of_every_kind_get_through_faults(namespaces, tmp_path):
    with Network(tmp_path, DISK) as network:
        campaign = Campaign(network, seed=1, rounds=30, seconds=[1])
        campaign.carry_out(8)
    assert len(campaign.done) == 8 and {kind for kind, *_ in campaign.done} == set(RUNS)
