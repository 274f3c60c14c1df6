"""What Alertmanager's webhook sends, and how it reads in a chat. No I/O."""

import hashlib
from collections.abc import Sequence
from typing import Literal

import msgspec

from reach_common.outbound.channels import Message

# With the advice after them, this many lines fit into the smallest robot's message.
_LISTED = 6


class Alert(msgspec.Struct, rename="camel"):
    status: Literal["firing", "resolved"]
    labels: dict[str, str]
    annotations: dict[str, str] = {}
    starts_at: str = ""

    @property
    def summary(self) -> str:
        return self.annotations.get("summary") or ", ".join(f"{name}={value}" for name, value in self.labels.items())


class Notification(msgspec.Struct, rename="camel"):
    alerts: list[Alert]
    common_labels: dict[str, str] = {}
    truncated_alerts: int = 0

    @property
    def firing(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.status == "firing"]

    def message(self, link: str) -> Message:
        firing, labels = self.firing, self.common_labels
        resolved = [alert for alert in self.alerts if alert.status == "resolved"]
        state = labels.get("severity", "Firing") if firing else "Resolved"
        subject = "/".join(filter(None, (labels.get("tenant"), labels.get("capability") or labels.get("agent"))))
        advice = dict.fromkeys(filter(None, (alert.annotations.get("description") for alert in firing)))
        lines = [*_listing(firing, ""), *advice, *_listing(resolved, "Resolved: ")]
        if self.truncated_alerts:
            lines.append(f"Alertmanager left out {self.truncated_alerts} more.")
        # The same for each retry, in which the figures in the annotations may have moved.
        identity = msgspec.json.encode([(alert.status, alert.labels, alert.starts_at) for alert in self.alerts])
        return Message(
            id=hashlib.sha256(identity).hexdigest()[:32],
            title=f"[{state}] {labels.get('alertname', 'Alerts')} {subject}".strip(),
            text="\n".join(lines),
            link=link,
            data={"type": "alert", "alerts": msgspec.to_builtins(self.alerts)},
        )


def _listing(alerts: Sequence[Alert], prefix: str) -> list[str]:
    lines = [prefix + alert.summary for alert in alerts[:_LISTED]]
    return [*lines, f"{prefix}and {len(alerts) - _LISTED} more"] if len(alerts) > _LISTED else lines
