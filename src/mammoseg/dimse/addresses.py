"""Application entity (AE) titles, remote AEs, and the list of calling AEs that may connect."""

import ipaddress
import re
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from mammoseg.core.errors import MammosegError


@dataclass(frozen=True)
class RemoteAE:
    """An AE that mammoseg connects to."""

    ae_title: str
    host: str
    port: int
    tls_context: ssl.SSLContext | None = None

    @classmethod
    def parse(cls, text: str, option_name: str, tls_context: ssl.SSLContext | None = None) -> Self:
        """Parse an address.

        Args:
            text: `AE@HOST:PORT`. An IPv6 host may be in square brackets.
            option_name: The option that gave `text`, for the error message.
            tls_context: The client context, if the connection uses TLS.
        """
        match = re.fullmatch(r"(.+)@\[?([^@\[\]]+?)\]?:(\d{1,5})", text)
        if not match or not 0 < int(match[3]) < 65536:
            raise MammosegError(f"{option_name} must have the form AE@HOST:PORT, got {text!r}")
        return cls(validate_ae_title(match[1]), match[2], int(match[3]), tls_context)

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class AllowedCaller:
    """A calling AE that may connect. None matches any AE title, or any address."""

    ae_title: str | None
    network: ipaddress.IPv4Network | ipaddress.IPv6Network | None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a value of `--allow`: `AE`, `AE@ADDRESS` or `AE@NETWORK/PREFIX`.

        Args:
            text: The option's value.
        """
        ae_title, separator, address = text.partition("@")
        try:
            network = ipaddress.ip_network(address, strict=False) if separator else None
        except ValueError:
            raise MammosegError(f"--allow must have an IP address or a network after the @, got {text!r}") from None
        return cls(validate_ae_title(ae_title), network)

    def matches(self, ae_title: str, address: str) -> bool:
        """Return whether a connection from `address` with the calling `ae_title` is this caller.

        Args:
            ae_title: The calling AE title.
            address: The peer's IP address.
        """
        ip_address = ipaddress.ip_address(address)
        ip_address = getattr(ip_address, "ipv4_mapped", None) or ip_address
        title_matches = self.ae_title is None or self.ae_title == ae_title.strip()
        return title_matches and (self.network is None or ip_address in self.network)


@dataclass(frozen=True)
class ListenerConfig:
    """Where a storage listener accepts connections, and from whom. No `allowed_callers` means any local process."""

    ae_title: str
    host: str
    port: int
    allowed_callers: Sequence[AllowedCaller] = ()
    tls_context: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        if not self.allowed_callers and not _is_loopback(self.host):
            raise MammosegError(
                f"--host {self.host} is reachable from other machines, so list the calling AEs with --allow AE@ADDRESS"
            )

    def is_caller_allowed(self, ae_title: str, address: str) -> bool:
        """Return whether the calling `ae_title` may connect from `address`.

        Args:
            ae_title: The calling AE title.
            address: The peer's IP address.
        """
        return not self.allowed_callers or any(caller.matches(ae_title, address) for caller in self.allowed_callers)


def validate_ae_title(text: str) -> str:
    """Return `text` without padding, or raise if it is not an AE title.

    Args:
        text: The AE title as the user gave it.
    """
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text.strip()):
        raise MammosegError(f"an AE title must be 1 to 16 ASCII characters without a backslash, got {text!r}")
    return text.strip()


def _is_loopback(host: str) -> bool:
    if not host:
        return False
    try:
        socket_addresses = [address_info[4] for address_info in socket.getaddrinfo(host, None)]
    except (OSError, UnicodeError) as error:
        raise MammosegError(f"--host {host}: {error}") from None
    return all(ipaddress.ip_address(socket_address[0]).is_loopback for socket_address in socket_addresses)
