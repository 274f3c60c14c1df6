"""The options for the bodies that only HTTP carries."""

from reach_common.policy.protocols.bodies import BodyOptions


class SoapOptions(BodyOptions):
    pass
