"""What each site's worker will take for a run, from its profile and the agreed schema."""

from fedtab.data.profile import Profile
from fedtab.data.schema import Schema
from fedtab.networks import footprint
from fedtab.networks.blueprint import Blueprint
from fedtab.protocol.plan import Plan


def site_memory(profiles: dict[str, Profile], schema: Schema, plan: Plan) -> dict[str, int]:
    network = footprint.of_blueprint(Blueprint.of(plan, schema), plan.batch_size)
    return {
        site: footprint.WORKER_BYTES
        + footprint.of_table(profile.rows, len(profile.header))
        + network
        for site, profile in profiles.items()
    }
