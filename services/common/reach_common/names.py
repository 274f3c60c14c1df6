"""What a name, an address and a pattern look like. Names end up in etcd keys, headers and metrics."""

import contextlib
import difflib
import fnmatch
import functools
import heapq
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from urllib.parse import quote, urlsplit

from yarl import URL

from agentreach.errors import ReachError

DEFAULT_TENANT = "default"
MAX_LABELS = 64
_MAX_LABEL_CHARACTERS = 128
# Looking for a near miss costs time in proportion to the names compared.
_MAX_NAMES_COMPARED = 50

_NAME = re.compile(r"\w[\w.:+@-]{0,127}")
_PLACEHOLDER = re.compile(r"\$\{[^}]*\}?")
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}):([0-9]{1,5})")


@contextlib.contextmanager
def as_invalid() -> Iterator[None]:
    """The checks raise ValueError, as pydantic wants. Inside this, that is a request's INVALID."""
    try:
        yield
    except ValueError as error:
        raise ReachError("INVALID", str(error)) from None


def _is_name(text: str) -> bool:
    if not text.isascii():
        # Most words in scripts such as Devanagari and Thai have combining marks, which are no letters to `re`.
        text = text[:1] + "".join("x" if unicodedata.category(each) in ("Mn", "Mc") else each for each in text[1:129])
    return bool(_NAME.fullmatch(text))


def check_name(text: str) -> str:
    if not _is_name(text):
        raise ValueError(
            f"{text!r:.60} is not a name: use 1 to 128 letters, digits and . _ - : + @, starting with a letter or digit"
        )
    return text


def check_address(text: str) -> str:
    found = _ADDRESS.fullmatch(check_filled_in(text))
    if not found or int(found[2]) > 65535:
        raise ValueError(f"{text!r:.60} is not of the form host:port")
    return text


def check_host(text: str) -> str:
    if not _ADDRESS.fullmatch(f"{text}:0"):
        raise ValueError(f"{text!r:.60} is not a DNS name or an IP address")
    return text


def check_pattern(text: str) -> str:
    if not _is_name(text.replace("*", "x")):
        raise ValueError(f"{text!r:.60} is not a pattern: use one name, in which * stands for any characters")
    return text


def matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    """A test for names that is true if any of the patterns fits."""
    return _compile(tuple(patterns)).match


@functools.lru_cache(maxsize=1024)
def _compile(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")


def label_set(labels: Collection[str]) -> frozenset[str]:
    """Labels as they are compared: without regard to case, width or surrounding spaces."""
    if not labels:
        return frozenset()
    if len(labels) > MAX_LABELS or any(len(label) > _MAX_LABEL_CHARACTERS for label in labels):
        raise ValueError(f"there may be at most {MAX_LABELS} labels of {_MAX_LABEL_CHARACTERS} characters each")
    return _normalised(tuple(labels))


@functools.lru_cache(maxsize=64)
def _normalised(labels: tuple[str, ...]) -> frozenset[str]:
    return frozenset(unicodedata.normalize("NFKC", label).casefold().strip() for label in labels) - {""}


def did_you_mean(name: str, known: Iterable[str], allowed: Callable[[str], object] = bool) -> str:
    """The end of a sentence that suggests a near miss, or nothing."""
    name = name[:128].lower()
    letters = set(name)
    alike = [each for each in known if abs(len(each) - len(name)) <= 3]
    alike = heapq.nsmallest(_MAX_NAMES_COMPARED, alike, key=lambda each: len(letters.symmetric_difference(each)))
    close = [each for each in difflib.get_close_matches(name, alike, cutoff=0.7) if allowed(each)]
    return f"; did you mean {close[0]}?" if close else ""


def check_url(text: str, schemes: Collection[str] = ("http", "https")) -> str:
    """With no schemes, any will do."""
    try:
        url = URL(text)
        if url.scheme not in (schemes or [url.scheme]) or not url.host or url.port == 0 or not text.isprintable():
            raise ValueError(f"expected a URL that starts with {':// or '.join(schemes) or 'a scheme and '}://")
    except ValueError:
        check_filled_in(text)
        raise
    if url.user or url.password:
        raise ValueError("a URL may not hold a user name or password")
    url.host.encode("idna")
    return text


def check_filled_in(url: str) -> str:
    """No part of `check_url`, since a stored policy with a placeholder must still open."""
    if found := _PLACEHOLDER.search(url):
        cure = "write its value, or fill the file in first, as with `envsubst`"
        raise ValueError(f"{found[0]:.60} is a placeholder, and nothing fills it in: {cure}")
    return url


def as_written(text: str) -> URL:
    """A signature may cover the URL's bytes, so this escapes only what cannot be sent, and unescapes nothing."""
    url, parts = URL(text), urlsplit(text)
    path, query = (quote(_STRAY_PERCENT.sub("%25", part), "%/?:@!$&'()*+,;=[]") for part in (parts.path, parts.query))
    return URL.build(scheme=url.scheme, authority=url.raw_authority, path=path, query_string=query, encoded=True)
