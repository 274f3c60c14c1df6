"""Reads text in the encoding that it declares, whatever its format."""

import codecs
import re
from functools import lru_cache

_LABEL = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
_MARKS = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
# Text with one of these labels commonly uses characters of a superset, so browsers read it as that (WHATWG Encoding).
_SUPERSETS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "big5hkscs",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}
# Python has these among its codecs, but they are no character sets, and the first two take quadratic time.
_NO_CHARSETS = ("punycode", "idna", "unicode-escape", "raw-unicode-escape")


def to_utf8(body: bytes, label: str) -> bytes:
    """A byte order mark overrules the label. Raises ValueError, and never replaces a character."""
    codec = _MARKS.get(body[:3]) or _MARKS.get(body[:2]) or _codec(label)
    try:
        text = body.decode(codec)
    except LookupError:
        raise ValueError(f"unknown encoding: {label:.40}") from None
    return body if codec == "utf-8" else text.encode()


@lru_cache(maxsize=64)
def label_in(content_type: str) -> str:
    return found[1] if (found := _LABEL.search(content_type)) else ""


@lru_cache(maxsize=64)
def _codec(label: str) -> str:
    try:
        # Browsers know more labels than Python, such as x-gbk and windows-874.
        known = label.lower().removeprefix("x-").replace("windows-31j", "cp932").replace("windows-", "cp")
        name = codecs.lookup(known).name
    except LookupError:
        return "utf-8"
    return "utf-8" if name in _NO_CHARSETS else _SUPERSETS.get(name, name)
