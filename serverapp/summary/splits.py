"""Whether two runs were tested on the same rows, from what the sites have told already."""

import hashlib
import json

from serverapp.record import Record


def split_id(record: Record, site: str, fresh: bool = False) -> str | None:
    """Equal only for equal rows. None under epsilon, where no hash of a file leaves.

    `fresh` gives what it would be if the run had no earlier one.
    """
    if not (profile := record.profiles.get(site)) or site not in record.fingerprints:
        return None
    config, retraining = record.config, None if fresh else record.retraining
    if retraining and site in retraining.test_rows:
        return retraining.test_rows[site]
    seed = config.seed if profile.split in ("", "seed") else None
    chosen_by = config.label, config.event, config.event_values, config.split_column, seed
    rest = config.test_from, record.study.digest, profile.person, profile.test_rows
    lineage = [*retraining.lineage] if retraining and profile.recall and profile.recall.seen else []
    text = json.dumps([record.fingerprints[site], chosen_by, rest, lineage])
    return hashlib.sha256(text.encode()).hexdigest()[:16]
