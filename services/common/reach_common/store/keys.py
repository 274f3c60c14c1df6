"""Where things lie in etcd. The `v1` in each prefix is the version of the stored format."""

# All that routers need, under one watch.
LIVE = "/reach/v1/"

# Durable records, which change only together with LINEAGE.
LINEAGE = LIVE + "lineage"
TOKENS = LIVE + "tokens/"
POLICY = LIVE + "policy/"
CHECKED = LIVE + "checked/"
ROLLOUTS = LIVE + "rollouts/"
DRAINS = LIVE + "drains/"
# For each token's id, the sign-ins that were signed out.
SIGN_OUTS = LIVE + "sign-outs/"
DURABLE = (LINEAGE, TOKENS, POLICY, CHECKED, ROLLOUTS, DRAINS, SIGN_OUTS)

# The id of the one database that ledgers may use.
LEDGER_DATABASE = LIVE + "ledger-database"

# Records on leases.
INSTANCES = LIVE + "instances/"
ROUTERS = LIVE + "routers/"
LEDGERS = LIVE + "ledgers/"
OBSERVERS = LIVE + "observers/"
# Every address on which one service process listens, as text.
PORTS = LIVE + "ports/"
GOVERNOR = LIVE + "governor"

POLICY_HISTORY = "/reach/history/v1/policy/"
AUDIT = "/reach/history/v1/audit/"
# The hashes of the recovery tokens that have been used.
RECOVERIES = "/reach/history/v1/recoveries/"
# By which a ledger sees that its database has gone back in time. Routers need not hear of each.
LEDGER_MARKS = "/reach/history/v1/ledger-marks/"
GOVERNOR_ELECTION = "/reach/elections/v1/governor"


def instance(tenant: str, instance_id: str, prefix: str = INSTANCES) -> str:
    return f"{prefix}{tenant}/{instance_id}"


def tenant_of(key: str) -> str:
    """For a key under INSTANCES, CHECKED, DRAINS, POLICY or ROLLOUTS."""
    return key.removeprefix(LIVE).split("/")[1]


def policy_head(tenant: str) -> str:
    return f"{POLICY}{tenant}/head"


def policy_chunks(tenant: str, chunks_id: str, prefix: str = POLICY) -> str:
    return f"{prefix}{tenant}/chunks/{chunks_id}/"


def policy_revisions(tenant: str) -> str:
    return f"{POLICY_HISTORY}{tenant}/revisions/"


def policy_revision(tenant: str, revision: int) -> str:
    return f"{policy_revisions(tenant)}{revision:012}"


def rollout(tenant: str, capability: str) -> str:
    return f"{ROLLOUTS}{tenant}/{capability}"


def audit_count(tenant: str) -> str:
    return f"{AUDIT}{tenant}/count"


def audit_records(tenant: str) -> str:
    return f"{AUDIT}{tenant}/records/"


def audit_record(tenant: str, number: int) -> str:
    return f"{audit_records(tenant)}{number:012}"
