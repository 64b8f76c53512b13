"""Who may ask. A web page can make a browser send requests to loopback, so that is not enough."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Sequence

from starlette.datastructures import Headers

from onnx_wgpu.core.errors import InvalidArgumentError
from onnx_wgpu.server.errors import ApiError

_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+")
_KEY = re.compile(r"[!-~]+")


class Access:
    """It refuses settings that would leave the server open."""

    def __init__(self, host: str, key: str | None = None, origins: Sequence[str] = ()) -> None:
        self.family, self.address = _resolved(host)
        self.origins = [origin.lower().removesuffix("/") for origin in origins]
        is_local = ipaddress.ip_address(self.address).is_loopback
        if key is not None and not _KEY.fullmatch(key):
            raise InvalidArgumentError("--api-key takes ASCII characters, with no spaces")
        if key is None and not is_local:
            raise InvalidArgumentError(f"other machines can reach {host}, so it needs --api-key")
        for origin in self.origins:
            if origin == "*" and key is None:
                raise InvalidArgumentError(
                    "--allow-origin '*' lets any page in, so it needs --api-key"
                )
            if origin != "*" and not _ORIGIN.fullmatch(origin):
                raise InvalidArgumentError(
                    f"--allow-origin takes an origin like http://localhost:3000, not {origin!r}"
                )
        self._key = key
        #: As in a URL.
        self.host = f"[{self.address}]" if ":" in self.address else self.address
        names = "|".join(map(re.escape, ["localhost", "127.0.0.1", "[::1]", self.host, host]))
        # Elsewhere the machine's names are unknown, and the key keeps pages out.
        self._hosts = re.compile(rf"({names})(:[0-9]+)?" if is_local else ".*", re.IGNORECASE)

    def check_source(self, headers: Headers) -> None:
        """A page whose name has come to mean 127.0.0.1 sends that name as the Host."""
        if not all(map(self._hosts.fullmatch, headers.getlist("host") or [""])):
            raise ApiError(403, "the Host header does not name this machine", code="foreign_host")
        if "*" not in self.origins and not set(headers.getlist("origin")) <= set(self.origins):
            raise ApiError(403, "--allow-origin does not name this Origin", code="foreign_origin")

    def check_key(self, headers: Headers) -> None:
        if self._key is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self._key.encode())
        if not is_right or scheme.lower() != "bearer":
            message = "the API key is missing or wrong; send Authorization: Bearer KEY"
            raise ApiError(401, message, code="invalid_api_key")


def _resolved(host: str) -> tuple[socket.AddressFamily, str]:
    """Of a name's addresses, one of IPv4 is the likeliest to be a client's choice."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InvalidArgumentError(f"--host {host!r} is no address: {error}") from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, str(address[0])
