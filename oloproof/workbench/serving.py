"""Listen on a port, and serve an application there until a signal."""

import socket
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

import uvicorn
from starlette.types import ASGIApp

from oloproof.model.errors import ConfigError


class Listener:
    """Binds at once, so that a port in use is reported before any slow work."""

    def __init__(
        self, host: str, port: int, certificate: Path | None = None, key: Path | None = None
    ) -> None:
        self._certificate, self._key = certificate, key
        try:
            if certificate or key:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate or "", key)
        except OSError:
            raise ConfigError(
                "--cert and --key must name a PEM certificate and its unencrypted private key."
            ) from None
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on {host} port {port} ({error.strerror}). Choose another with "
                "--port; 0 takes any free one."
            ) from None
        # Inherited by each connection. Without it a reply's body waits 40 ms behind its head.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        name = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if certificate else 'http'}://{name}:{self._socket.getsockname()[1]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def serve(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            log_level="error",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
            ssl_certfile=self._certificate,
            ssl_keyfile=self._key,
        )
        # Pages stay quick while another thread reads a large run.
        sys.setswitchinterval(0.0002)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([self._socket])
