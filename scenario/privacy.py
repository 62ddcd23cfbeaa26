"""The scenario's [privacy] table."""

from peergrad.data.section import Section


class PrivacySection(Section):
    trust_members: bool | None = None  # they may learn of each other's rows: exact statistics
