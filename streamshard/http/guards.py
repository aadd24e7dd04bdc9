"""Who may use the port.

A page from another site is stopped three ways. It cannot hide its `Origin`. It cannot send JSON's content
type without a preflight, which is never granted. And if it points its own name at this address, that name
is in `Host`.
"""

import hmac
import ipaddress
import re
import socket
from collections.abc import Mapping
from functools import lru_cache

from streamshard.http.exchange import HttpError
from streamshard.settings import Settings

_AUTHORITY = re.compile(rb"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d{1,5})?")


class Guards:
    def __init__(self, settings: Settings, bound_host: str) -> None:
        self._token = settings.http_token.encode() if settings.http_token else None
        self._declared = {name_in(host.encode()) for host in settings.http_hosts} - {None}
        self._names = {"localhost", bound_host.lower(), socket.gethostname().lower(), *self._declared}
        self._is_ours = lru_cache(64)(self._look_up)

    def check_site(self, headers: Mapping[bytes, bytes], *, is_page: bool) -> None:
        """A link from another site may open a page, and do nothing else."""
        host = headers.get(b"host")
        if host is not None and not self._is_ours(host):
            raise _forbidden(f"This server is not {_shown(host)}. If it is, add that name to http_hosts.")
        if (origin := headers.get(b"origin")) is not None:
            scheme, _, authority = origin.lower().partition(b"://")
            is_same = authority == (host or b"").lower() or name_in(authority) in self._declared
            if not is_same or scheme not in (b"http", b"https"):
                raise _forbidden(f"Pages from {_shown(origin)} may not use this server.")
        if headers.get(b"sec-fetch-site") in (b"cross-site", b"same-site") and not is_page:
            raise _forbidden("Pages from other sites may not use this server.")

    def check_token(self, headers: Mapping[bytes, bytes]) -> None:
        if self._token is None:
            return
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
            problem = (
                "The bearer token is wrong." if token else "Send the header Authorization: Bearer TOKEN."
            )
            raise HttpError(401, "Unauthorized", problem, ((b"www-authenticate", b"Bearer"),))

    def _look_up(self, host: bytes) -> bool:
        if (name := name_in(host)) is None:
            return False
        # No other site has the token, and none is known by this machine's number.
        return (self._token is not None and not self._declared) or name in self._names or _is_number(name)


def check_content_type(headers: Mapping[bytes, bytes]) -> None:
    """Only a request with no body can go without."""
    declared = headers.get(b"content-type")
    if declared == b"application/json":
        return
    if declared is None:
        if headers.get(b"content-length", b"0") == b"0" and b"transfer-encoding" not in headers:
            return
    elif declared.partition(b";")[0].strip().lower() == b"application/json":
        return
    raise HttpError(415, "UnsupportedMediaType", "Send the header Content-Type: application/json.")


def name_in(authority: bytes) -> str | None:
    """The host of `HOST[:PORT]`."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return match and (match[1] or match[2]).decode().rstrip(".")


def _is_number(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _shown(header: bytes) -> str:
    return repr(header[:100].decode(errors="replace"))


def _forbidden(message: str) -> HttpError:
    return HttpError(403, "Forbidden", message)
