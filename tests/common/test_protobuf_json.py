"""The quicker check of strings gives the answers that protobuf's own does."""

import pytest
from google.protobuf import json_format

from agentreach.v1.envelope_pb2 import Header
from reach_common.wire import protobuf_json


def test_text_passes_and_half_a_surrogate_pair_does_not(monkeypatch):
    # This also fails if protobuf no longer has the pattern, and restores it afterwards.
    monkeypatch.setattr(json_format, "_UNPAIRED_SURROGATE_PATTERN", None)
    protobuf_json.speed_up()
    for text in ("plain", "天气 🌧"):
        assert json_format.ParseDict({"type": text}, Header()).type == text
    for text in ("\ud83c", "rain \udf27"):
        with pytest.raises(json_format.ParseError, match="surrogate"):
            json_format.ParseDict({"type": text}, Header())
