"""Says why a TLS handshake failed, from the little that gRPC reports of it."""

import contextlib
import re
import ssl

from agentreach.transport.tls import Pem, Tls

_CAUSES = {
    "certificate has expired": "its TLS certificate has expired",
    "certificate is not yet valid": "its TLS certificate is not valid yet",
    "local issuer|self.signed|signature failure": "its TLS certificate is from an unknown CA",
    "Hostname Verification|not in peer certificate": "its TLS certificate does not have the name that was expected",
    "WRONG_VERSION_NUMBER": "it does not speak TLS, and TLS is configured here",
}
# gRPC's servers hang up on a client that they refuse, and tell it nothing.
_HUNG_UP = re.compile(r"failed to connect.*(Socket closed|reset by peer|Broken pipe|End of TCP stream|_ALERT_)")


def cause(details: str, tls: Tls | None = None) -> str:
    """Nothing if TLS has no part in it. With this end's `tls`, it also explains a server that hung up."""
    for pattern, words in _CAUSES.items():
        if "failed to connect" in details and re.search(pattern, details):
            return words
    if tls is None or not _HUNG_UP.search(details):
        return ""
    if not tls.ca:
        return "it hung up at once, as a TLS port does on a plaintext client; no TLS CA is configured here"
    if not tls.cert:
        return "it hung up at once, as mutual TLS does on a client without a certificate; none is configured here"
    if flaw := _flaw(tls.pem()):
        return f"it hung up at once, and this end's TLS certificate is not valid: {flaw}"
    return "it hung up at once, as mutual TLS does on a client certificate from a CA that it does not know"


def _flaw(pem: Pem) -> str:
    """What a server with the same CAs would say of the certificate, found by a handshake in memory."""
    client, server = (
        pem.load_into(ssl.SSLContext(side)) for side in (ssl.PROTOCOL_TLS_CLIENT, ssl.PROTOCOL_TLS_SERVER)
    )
    client.check_hostname, client.verify_mode, server.verify_mode = False, ssl.CERT_NONE, ssl.CERT_REQUIRED
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    try:
        for end in (client.wrap_bio(back, there), server.wrap_bio(there, back, server_side=True)) * 3:
            with contextlib.suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLError as error:
        return describe(error)
    return ""


def describe(error: ssl.SSLError) -> str:
    """The ssl module's own words, without its codes."""
    words = getattr(error, "verify_message", "") or (getattr(error, "reason", "") or "the handshake failed")
    words = words.lower().replace("_", " ")
    return "certificate from an unknown CA" if re.search("local issuer|self.signed|signature failure", words) else words
