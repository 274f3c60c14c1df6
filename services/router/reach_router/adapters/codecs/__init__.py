"""Payloads in the forms that protocols need: XML, protobuf, URLs and event streams."""
