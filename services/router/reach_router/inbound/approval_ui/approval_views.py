"""The HTML of each state of the approval page. Whatever is not written here goes through `as_html` or `escape`."""

import base64
import hashlib
import time
from dataclasses import dataclass
from html import escape
from importlib import resources

from agentreach.v1.envelope_pb2 import Priority
from agentreach.v1.tasks_pb2 import Approval
from reach_router.inbound.approval_ui.visible_text import as_html, payload_html

_STYLE = resources.files(__package__).joinpath("approval_page.css").read_text("utf-8")
STYLE_HASH = f"sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}"


@dataclass
class PageView:
    link: str
    # What a form must send back to show that it came from this page.
    check: str
    approver: str = ""
    comment: str = ""


def sign_in(view: PageView, problem: str = "") -> str:
    fields = (
        # A password manager files the token under this name.
        "<input hidden autocomplete=username value=approver>"
        "<label for=token>Your approver token</label>"
        "<input id=token name=token type=password autocomplete=current-password required>"
        "<div class=buttons><button name=action value=sign-in>Sign in</button></div>"
    )
    return _document(
        "Sign in",
        f"{_problem(problem)}<h1>Sign in to see this request</h1><p>This browser stays signed in for 30 days.</p>"
        f"{_form(view, fields)}<p class=note>No token? An admin makes one:<br>"
        "<code>reach token create --agent NAME</code> <code>--role approver</code></p>",
    )


def request(view: PageView, approval: Approval, problem: str) -> str:
    header = approval.header
    is_open = not approval.HasField("receipt") and time.time() < approval.expires_at
    is_own = approval.source == view.approver
    if not is_open:
        state = _final_state(approval)
    elif is_own:
        state = _state("wait", "This is your own request", "Someone else must decide it.")
    else:
        state = ""
    facts = {
        "Expires": f"in {_span(approval.expires_at - time.time())}\n{_moment(approval.expires_at)}" if is_open else "",
        "Asked": _moment(approval.created_at),
        "Description": header.description,
        "Agent": header.target_agent,
        "Labels": ", ".join(header.labels),
        "Type": header.type,
        "Priority": Priority.Name(header.priority).removeprefix("PRIORITY_").lower() if header.priority else "",
    }
    details = {
        "Task": approval.task_id,
        "Channel": approval.channel,
        "Format": approval.content_type,
        "SHA-256": approval.payload_sha256,
    }
    if len(approval.payload) == approval.payload_bytes:
        payload = payload_html(approval.payload, approval.content_type)
    else:
        payload = "<p class=note>It is no longer kept.</p>"
    return _document(
        "Approval request",
        f"{_problem(problem)}{state}<h1>{as_html(approval.source)} <span>{'asks' if is_open else 'asked'} for</span> "
        f"{as_html(approval.capability)}</h1>{_facts(facts)}<h2>Payload, {approval.payload_bytes:,} bytes</h2>{payload}"
        f"<details><summary>Details</summary>{_facts(details)}</details>"
        f"{_choice(view, approval) if is_open and not is_own else ''}",
        view,
    )


def unknown_link(view: PageView | None) -> str:
    text = "Check that the whole link was copied, and that your token is for the tenant that sent it."
    return _document("Unknown link", f"<h1>Unknown link</h1><p>No request has this link. {text}</p>", view)


def stale_form(view: PageView) -> str:
    text = "The form was out of date, came from another site, or this browser refuses cookies."
    return _document("Nothing was done", f"<h1>Nothing was done</h1><p>{text}</p>{_again(view)}")


def unavailable(view: PageView) -> str:
    text = "The service that keeps requests cannot be reached just now. Nothing is lost."
    return _document("Unavailable", f"<h1>Unavailable for now</h1><p>{text}</p>{_again(view)}", view)


def unconfirmed(view: PageView, decision: str) -> str:
    text = "The service that keeps requests did not answer, so your decision may not have been recorded."
    fields = (
        f'<input type=hidden name=comment value="{escape(view.comment)}">'
        f'<div class=buttons><button name=action value="{escape(decision)}">Send it again</button></div>'
    )
    body = f"<h1>Not confirmed</h1><p>{text} Sending it again is safe.</p>{_form(view, fields)}{_again(view)}"
    return _document("Not confirmed", body, view)


def _choice(view: PageView, approval: Approval) -> str:
    effect = "Your decision and comment are the reply." if approval.is_reply else "Approving sends this payload, once."
    return _form(
        view,
        "<label for=comment>Comment (optional)</label>"
        f"<textarea id=comment name=comment rows=2 maxlength=4000>{escape(view.comment)}</textarea>"
        "<div class=buttons><button class=no name=action value=reject>Reject</button>"
        "<button class=yes name=action value=approve>Approve</button></div>"
        f"<p class=note>{effect} A decision is final.</p>",
    )


def _final_state(approval: Approval) -> str:
    receipt = approval.receipt
    if receipt.decided_by:
        tone, title = ("yes", "Approved") if receipt.decision == "approve" else ("no", "Rejected")
        comment = f"<blockquote>“{as_html(receipt.comment)}”</blockquote>" if receipt.comment else ""
        return _state(tone, title, f"by {as_html(receipt.decided_by)}, {_moment(receipt.decided_at)}{comment}")
    if receipt.decision == "withdrawn":
        return _state("wait", "Withdrawn", f"The task ended undecided on {_moment(receipt.decided_at)}.")
    return _state("wait", "Expired", f"Nobody decided by {_moment(approval.expires_at)}, which means no.")


def _state(tone: str, title: str, html: str) -> str:
    return f'<div class="state {tone}" role=status><b>{title}</b>{html}</div>'


def _problem(text: str) -> str:
    return f'<div class="state no" role=alert>{as_html(text)}</div>' if text else ""


def _facts(facts: dict[str, str]) -> str:
    return f"<dl>{''.join(f'<dt>{name}</dt><dd>{as_html(text)}</dd>' for name, text in facts.items() if text)}</dl>"


def _again(view: PageView) -> str:
    return f'<p><a href="{escape(view.link)}">Open the request again</a></p>'


def _form(view: PageView, fields: str) -> str:
    return f'<form method=post><input type=hidden name=check value="{view.check}">{fields}</form>'


def _document(title: str, body: str, view: PageView | None = None) -> str:
    account = ""
    if view and view.approver:
        account = _form(view, f"{as_html(view.approver)} <button name=action value=sign-out>Sign out</button>")
    return (
        '<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">'
        f"<title>{title} · Agent-Reach</title><style>{_STYLE}</style>"
        f"<header><b>Agent-Reach</b>{account}</header><main>{body}</main></html>"
    )


def _moment(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(unix_time))


def _span(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"about {round(seconds / size)} {unit}"
    return f"{max(0, int(seconds))} s"
