"""No caller and no tenant can take all of what is shared."""

import pytest

from agentreach import ReachError
from agentreach.v1.admin_pb2 import Token
from reach_common.identity.principals import Principal
from reach_common.limits.shares import Shares


def fill(shares, tenant, name):
    share = shares.of(Principal(Token(principal={"tenant": tenant, "name": name}), ""))
    while share.fits(1):
        share.take()
    return share


def test_a_lone_caller_gets_nine_sixteenths_and_can_take_again_what_it_gave_back():
    share = fill(Shares(1600, "1600 seats", "--seats"), "a", "hog")
    assert share.used == 900
    with pytest.raises(ReachError, match="OVERLOADED: hog has used up its share of the 1600 seats; --seats raises"):
        share.take()
    share.add(-1)
    with share:
        assert not share.fits(1)
    assert share.fits(1)


def test_a_tenant_with_any_number_of_callers_leaves_a_quarter():
    shares = Shares(1600, "seats", "--seats")
    assert sum(fill(shares, "a", f"hog-{number}").used for number in range(100)) <= 1200
    assert fill(shares, "b", "hog-0").used >= 225
