"""TLS contexts from PEM files."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mammoseg.core.errors import MammosegError


class _DeferredHandshakeContext(ssl.SSLContext):
    """A server context that defers the handshake to the first read, which happens in the connection's own thread.

    pynetdicom performs it in the one thread that accepts connections, where a silent client would block all others.
    """

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        options["do_handshake_on_connect"] = False
        return super().wrap_socket(*arguments, **options)


@dataclass(frozen=True)
class TlsFiles:
    """The local certificate and key, and the certificate authorities (CAs) that are trusted for peers."""

    certificate: Path | None = None
    key: Path | None = None  # None if the key is in the certificate's file
    client_ca: Path | None = None
    server_ca: Path | None = None

    def __post_init__(self) -> None:
        if (self.key or self.client_ca) and not self.certificate:
            raise MammosegError("--tls-key and --caller-ca need --tls-certificate")

    def create_server_context(self) -> ssl.SSLContext | None:
        """Return the context for a listener, or None without a certificate."""
        if not self.certificate:
            return None
        return self._configure_context(_DeferredHandshakeContext(ssl.PROTOCOL_TLS_SERVER), self.client_ca)

    def create_client_context(self) -> ssl.SSLContext | None:
        """Return a context that verifies the server's certificate and host name, or None without `server_ca`."""
        if not self.server_ca:
            return None
        return self._configure_context(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self.server_ca)

    def _configure_context(self, context: ssl.SSLContext, ca_path: Path | None) -> ssl.SSLContext:
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if self.certificate:
            with _add_paths_to_errors("a certificate and its unencrypted key", self.certificate, self.key):
                # The empty password prevents a prompt, which a service could not answer.
                context.load_cert_chain(self.certificate, self.key, password="")
        if ca_path:
            with _add_paths_to_errors("a CA certificate", ca_path):
                context.load_verify_locations(ca_path)
            context.verify_mode = ssl.CERT_REQUIRED
            # An intermediate CA is a trust anchor by itself. Other CAs under the same root remain untrusted.
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context


def describe_tls_error(error: ssl.SSLError) -> str:
    """Return OpenSSL's reason for `error`, without its source location.

    Args:
        error: An error of the `ssl` module.
    """
    reason = getattr(error, "reason", None) or "no reason was given"
    return getattr(error, "verify_message", None) or reason.lower().replace("_", " ")


@contextmanager
def _add_paths_to_errors(expected_content: str, *paths: Path | None) -> Iterator[None]:
    names = " and ".join(str(path) for path in paths if path)
    try:
        yield
    except ssl.SSLError as error:
        raise MammosegError(f"{names}: not {expected_content} in PEM format ({describe_tls_error(error)})") from None
    except OSError as error:
        raise MammosegError(f"{names}: cannot be read: {error.strerror}") from None
