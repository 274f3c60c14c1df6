"""A damaged SOAP reply gives JSON or a clear failure."""

import contextlib

from hypothesis import given
from hypothesis import strategies as st

from reach_router.failures import Failed
from tests.fuzz.inputs import damaged
from tests.router.adapters.test_soap import ENVELOPE, INCLUDE, mime, read

FAULT = "<s:Fault><Code><Value>s:Sender</Value></Code><Reason><Text>no</Text></Reason><Detail><a/></Detail></s:Fault>"
REPLIES = [mime(ENVELOPE.format(content), a=b"\xff", b=b"") for content in (f"<r>{INCLUDE}</r>", FAULT)]
PIECES = [b"\r\n", b"--b", b"\xff", b"Content-Type: message/rfc822\r\n", b"Content-Transfer-Encoding: base64\r\n"]


@given(damaged(st.sampled_from([body for body, _ in REPLIES]), PIECES))
def test_reading_soap(body):
    with contextlib.suppress(Failed):
        assert isinstance(read(body, REPLIES[0][1]), dict | str | None)
