"""The tables. A change here needs a migration in migrations/versions.

Columns are what queries filter on; the rest of each row is a protobuf message. Times are Unix time.
"""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text, true

metadata = MetaData()

identity = Table(
    "identity",
    metadata,
    Column("id", Text, primary_key=True),
    # From which each caller's and channel's signing secret is derived.
    Column("signing_key", LargeBinary, nullable=False),
    # It only grows, and etcd has a copy, so a database that has gone back in time shows a lower one.
    Column("mark", BigInteger, nullable=False, server_default="0"),
)

# One per router's stream. Claims and tasks whose session is not here have no one looking after them.
sessions = Table(
    "sessions",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("seen_at", Double, nullable=False),
)

claims = Table(
    "claims",
    metadata,
    # Rows are appended in order of arrival, so that only the small index takes random writes.
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("key", LargeBinary, nullable=False),
    Column("fingerprint", LargeBinary, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("session", BigInteger, nullable=False),
    Column("tenant", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("capability", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("claimed_at", Double, nullable=False),
    # Null while the outcome is unknown: time alone never frees a claim.
    Column("expires_at", Double),
    Column("answer", LargeBinary),
    Column("other_key", LargeBinary),
    # Stored under revision 2, which scoped a key by the capability that served the call.
    Column("is_former", Boolean, nullable=False, server_default=true()),
    Index("claims_by_key", "key", unique=True),
    Index("claims_by_expiry", "expires_at"),
)
_named = claims.c.other_key.is_not(None)
Index("claims_by_other_key", claims.c.other_key, sqlite_where=_named, postgresql_where=_named)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("state", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    # The task queue, whose tasks would all meet the same obstacle. Within it, the lowest rank goes first.
    Column("lane", Text, nullable=False),
    Column("rank", Integer, nullable=False),
    # Set while it waits to be dispatched.
    Column("due_at", Double),
    # Set while a router has it.
    Column("session", BigInteger),
    # When it expires, or once it has ended, when it is removed.
    Column("alarm_at", Double),
    # Nothing reads it, but the stored format requires a value.
    Column("version", BigInteger, nullable=False, default=1),
    Column("record", LargeBinary, nullable=False),
    Index("tasks_by_tenant", "tenant", "created_at"),
    Index("tasks_by_state", "tenant", "state", "created_at"),
    Index("tasks_by_source", "tenant", "source", "created_at"),
    Index("tasks_by_alarm", "alarm_at"),
)
_queued, _running = tasks.c.due_at.is_not(None), tasks.c.session.is_not(None)
Index("tasks_queued", tasks.c.lane, tasks.c.rank, tasks.c.due_at, sqlite_where=_queued, postgresql_where=_queued)
Index("tasks_running", tasks.c.session, sqlite_where=_running, postgresql_where=_running)

# One row for each recent commit that changed tasks.
task_changes = Table(
    "task_changes",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("at", Double, nullable=False),
    Column("writer", BigInteger, nullable=False),
    Column("task_ids", Text, nullable=False),
    sqlite_autoincrement=True,
)

# Apart from the tasks, whose rows change often.
bodies = Table(
    "bodies",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("payload", LargeBinary, nullable=False),
    Column("reply", LargeBinary),
)

events = Table(
    "events",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("event", LargeBinary, nullable=False),
)

approvals = Table(
    "approvals",
    metadata,
    Column("token", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("closed", Boolean, nullable=False),
    Column("created_at", Double, nullable=False),
    # The next reminder or the expiry, or once it is closed, when it is removed.
    Column("alarm_at", Double, nullable=False),
    Column("request_id", Text, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Index("approvals_by_tenant", "tenant", "closed", "created_at"),
    Index("approvals_by_alarm", "alarm_at"),
)

messages = Table(
    "messages",
    metadata,
    Column("id", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("task_id", Text, nullable=False),
    # A callback's host or a channel, of which no one may take all of the outbox dispatchers.
    Column("receiver", Text, nullable=False),
    # A Notice for a channel; null for a task's callback.
    Column("notice", LargeBinary),
    # pending, sent or failed. A sent one stays for a while, so that its id is not taken again.
    Column("state", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("last_error", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    # The next attempt, or once there is none, when it is removed.
    Column("alarm_at", Double, nullable=False),
    Index("messages_by_alarm", "state", "alarm_at"),
    Index("messages_by_receiver", "state", "tenant", "receiver", "alarm_at"),
    Index("messages_by_task", "task_id"),
)

audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("at", Double, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Index("audit_by_tenant", "tenant", "at"),
    Index("audit_by_age", "at"),
)
