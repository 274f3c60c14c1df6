"""The SQL behind the ledger's bounds, on both databases, in a transaction that is never committed."""

import contextlib
import itertools
from collections import Counter

import pytest
import sqlalchemy

from agentreach import ReachError
from agentreach.v1.ledger_pb2 import Notice, Submission
from reach_ledger import messages, schema, tasks
from reach_ledger.backlog import Backlog
from reach_ledger.database import Transaction
from reach_ledger.receivers import Receivers

_ids = map(str, itertools.count())


@pytest.fixture(params=["sqlite", "postgresql"])
def txn(request, postgresql):
    is_sqlite = request.param == "sqlite"
    engine = sqlalchemy.create_engine("sqlite://" if is_sqlite else postgresql.url.replace("://", "+psycopg://"))
    with engine.connect() as sql:
        if not is_sqlite:
            sql.exec_driver_sql("CREATE SCHEMA bounds; SET LOCAL search_path = bounds")
        schema.metadata.create_all(sql)
        yield Transaction(sql, now=1000, retention=1000)
    engine.dispose()


def submit(txn, backlog, tenant):
    tasks.submit(txn, Submission(record={"tenant": tenant, "task": {"id": next(_ids), "source": "hog"}}), backlog)


def notify(txn, tenant, channel, bound=None):
    messages.add_notice(txn, Notice(id=next(_ids), tenant=tenant, channel=channel), bound=bound)


def test_each_further_replica_adds_at_most_a_twentieth_to_the_limit(txn):
    admitted = 0
    for backlog in [Backlog(60), Backlog(60)] * 60:
        with contextlib.suppress(ReachError):
            submit(txn, backlog, "acme")
            admitted += 1
    assert 60 <= admitted <= 63
    submit(txn, backlog, "other")


def test_a_full_channel_leaves_its_namesakes_and_neighbours_open(txn):
    bound = Backlog(10).notices
    for tenant, channel in (("acme", "desk"), ("acme", "ops"), ("other", "desk")):
        notify(txn, tenant, channel, bound)
    with pytest.raises(ReachError, match="OVERLOADED"):
        notify(txn, "acme", "desk", bound)


def test_receivers_that_hang_hold_up_no_other_tenant(txn):
    for channel, _ in itertools.product(range(20), range(10)):
        notify(txn, "acme", f"desk-{channel}")
    receivers = Receivers()

    def take():
        receivers.add(messages.due_receivers(txn.sql, txn.now))
        return Counter((row.tenant, row.receiver) for row in messages.take_due(txn, receivers.plan()))

    busy = take()
    assert (busy.total(), max(busy.values()), take()) == (96, 8, {})
    [((_, fullest), _)] = busy.most_common(1)
    notify(txn, "other", fullest)
    assert take() == {("other", fullest): 1}


def test_taking_a_message_costs_the_same_however_many_wait_for_a_busy_receiver():
    def steps(waiting):
        with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as sql:
            schema.metadata.create_all(sql)
            txn, counted = Transaction(sql, now=1000, retention=1000), itertools.count()
            for channel in ["busy"] * waiting + ["free"]:
                notify(txn, "acme", channel)
            sql.connection.set_progress_handler(lambda: next(counted) < 0, 1)
            assert len(messages.take_due(txn, {("acme", "busy"): 1, ("acme", "free"): 1})) == 2
            return next(counted)

    assert steps(500) < 1.1 * steps(5)
