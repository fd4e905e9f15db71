"""Send one request with libcurl, over connections that are kept open, trusted and proxied."""

import asyncio
import io
import os
import re
import ssl
import sys
import tempfile
import threading
import urllib.request
import zlib
from collections.abc import Awaitable, Coroutine, Iterator
from pathlib import Path
from typing import Any, Protocol

import certifi
import httpx
import pycurl

from oloproof.model.errors import ConfigError
from oloproof.secrets import excerpt

USER_AGENT = "oloproof"

_OPTIONS: dict[int, Any] = {
    pycurl.USERAGENT: USER_AGENT,
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
    pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
    pycurl.PATH_AS_IS: True,
    pycurl.NOPROXY: "",
    pycurl.MAXAGE_CONN: 4,  # Many servers close a connection that is idle for five seconds.
}
_NOT_ADDED = [b"Accept:", b"Content-Type:", b"Expect:"]
"""A name without a value keeps libcurl from adding that header by itself."""
_NOT_HTTP = (pycurl.E_UNSUPPORTED_PROTOCOL, pycurl.E_FTP_WEIRD_SERVER_REPLY)
_END_OF_HEAD = re.compile(r"\n\r?\n")
_ZLIB_OR_GZIP = zlib.MAX_WBITS + 32
_GZIP_START = 0x1F
_PADDING = b"\0\r\n"
_END_TRANSFER = -1
_MOST_KEPT_OPEN = 10_000
_NEEDS_OWN_LOOP = sys.platform == "win32"
"""Windows' usual event loop cannot watch libcurl's sockets, and its other loop can watch 512."""
_MOST_ON_OWN_LOOP = 400


class TransferError(Exception):
    """No whole reply came. `answered` says that the peer did send something."""

    def __init__(self, message: str, answered: bool) -> None:
        super().__init__(message)
        self.answered = answered


class Receiver(Protocol):
    def begin(self, status: int, headers: dict[str, str]) -> None:
        """Take the reply's head. The names of its headers are in lower case."""

    def add(self, piece: bytes) -> bool:
        """Take the next piece of the unpacked body, and say whether the body is now whole."""


class Connections:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._templates: dict[tuple[str, bytes], pycurl.Curl] = {}
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._own_loop: asyncio.AbstractEventLoop | None = None
        self._multi = pycurl.AsyncCurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, _MOST_KEPT_OPEN)

    def send(self, request: httpx.Request, receiver: Receiver) -> Awaitable[None]:
        """Raises TimeoutError, TransferError, or whatever the receiver does."""
        origin = request.url.scheme, request.url.netloc
        if origin not in self._templates:
            self._templates[origin] = self._template(request.url)
        transfer = _Transfer(self._templates[origin].duphandle(), request, receiver)
        return self._on_loop(transfer.run(self._multi))

    async def close(self) -> None:
        await self._on_loop(self._multi.aclose())
        if self._own_loop:
            self._own_loop.call_soon_threadsafe(self._own_loop.stop)
        if self._scratch:
            self._scratch.cleanup()

    def _on_loop(self, work: Coroutine[Any, Any, None]) -> Awaitable[None]:
        if not _NEEDS_OWN_LOOP:
            return work
        if not self._own_loop:
            self._multi.setopt(pycurl.M_MAX_TOTAL_CONNECTIONS, _MOST_ON_OWN_LOOP)
            self._own_loop = asyncio.SelectorEventLoop()
            threading.Thread(target=self._own_loop.run_forever, daemon=True).start()
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._own_loop))

    def _template(self, url: httpx.URL) -> pycurl.Curl:
        """A handle with the options that every request to this origin shares."""
        proxy = _proxy_for(url)
        options = _OPTIONS | {
            pycurl.PROXY: proxy,
            # For a proxy whose URL has no port. libcurl would take 1080.
            pycurl.PROXYPORT: 80 if proxy.startswith("http:") else 0,
            pycurl.TIMEOUT_MS: max(round(self._timeout_s * 1000), 1),
        }
        if url.scheme == "https" or proxy.startswith("https:"):
            self._scratch = self._scratch or tempfile.TemporaryDirectory()
            # With one file and no folder, libcurl reads the certificates once for all connections.
            trusted = write_trusted(tempfile.mkdtemp(dir=self._scratch.name))
            options |= dict.fromkeys((pycurl.CAINFO, pycurl.PROXY_CAINFO), os.fsencode(trusted))
            options |= dict.fromkeys((pycurl.CAPATH, pycurl.PROXY_CAPATH))
        template = pycurl.Curl()
        for option, value in options.items():
            template.setopt(option, value)
        return template


class _Transfer:
    """One request and its reply. libcurl calls back into it as bytes arrive."""

    def __init__(self, handle: pycurl.Curl, request: httpx.Request, receiver: Receiver) -> None:
        self._handle, self._receiver = handle, receiver
        self._head: list[bytes] = []
        self._headers: dict[str, str] | None = None
        self._unpacker: _Unpacker | None = None
        self._was_sent = self._is_whole = False
        self._receiver_error: Exception | None = None
        _describe(request, handle)
        handle.setopt(pycurl.PREREQFUNCTION, self._before_sending)
        handle.setopt(pycurl.HEADERFUNCTION, self._head.append)
        handle.setopt(pycurl.WRITEFUNCTION, self._receive)

    async def run(self, multi: pycurl.AsyncCurlMulti) -> None:
        self._ended = multi.add_handle(self._handle)
        try:
            await self._ended
        except pycurl.error as error:
            if not (self._is_whole or self._ended_by_closing(error)):
                raise self._receiver_error or self._failure(*error.args) from None
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if not self._is_whole or (task and task.cancelling()):
                raise
        finally:
            self._handle.close()
        if self._headers is None:
            self._begin()
        if self._unpacker and not (self._unpacker.has_ended or self._is_whole):
            raise TransferError("the compressed body stops short", answered=True)

    def _before_sending(self, *_addresses: object) -> int:
        """Keep libcurl from silently repeating a request whose connection dropped."""
        is_repeat, self._was_sent = self._was_sent, True
        return pycurl.PREREQFUNC_ABORT if is_repeat else pycurl.PREREQFUNC_OK

    def _receive(self, piece: bytes) -> int | None:
        try:
            if self._headers is None:
                self._unpacker = _unpacker_for(self._begin())
            if self._unpacker:
                piece = self._unpacker.unpack(piece)
            if piece and not self._is_whole and self._receiver.add(piece):
                self._is_whole = True
                # Stop afterwards, so that a connection whose reply has also ended is kept.
                self._ended.get_loop().call_soon(self._ended.cancel)
        except zlib.error:
            self._receiver_error = TransferError("the compressed body is damaged", answered=True)
        except Exception as error:
            self._receiver_error = error
        return _END_TRANSFER if self._receiver_error else None

    def _begin(self) -> dict[str, str]:
        """Give the receiver the last head. An earlier one is a proxy's, or a notice such as 100."""
        text = b"".join(self._head).decode(errors="replace")
        head, *ending = _END_OF_HEAD.split(text[text.rfind("\nHTTP/") + 1 :], maxsplit=1)
        if not ending:
            raise TransferError("the reply stops inside its headers", answered=True)
        status_line, *lines = head.split("\n")
        fields = (line.partition(":") for line in reversed(lines))
        self._headers = {name.lower(): value.strip() for name, _, value in fields}
        self._receiver.begin(int(status_line.partition(" ")[2].lstrip()[:3]), self._headers)
        return self._headers

    def _ended_by_closing(self, error: pycurl.error) -> bool:
        """Whether a body that states no length ended as its server hung up without telling TLS."""
        framed = self._headers is None or {"content-length", "transfer-encoding"} & {*self._headers}
        return "EOF" in str(error).upper() and not framed

    def _failure(self, code: int, message: str) -> Exception:
        if code == pycurl.E_OPERATION_TIMEDOUT:
            return TimeoutError()
        if code == pycurl.E_ABORTED_BY_CALLBACK:
            message = "the connection was closed before any reply"
        status = self._handle.getinfo(pycurl.RESPONSE_CODE)
        return TransferError(message, answered=bool(status) or code in _NOT_HTTP)


class _Unpacker:
    """Unpacks a body of one or more compressed parts. A stream may pack each event by itself."""

    def __init__(self) -> None:
        self._part: zlib._Decompress | None = None

    @property
    def has_ended(self) -> bool:
        return self._part is None

    def unpack(self, piece: bytes) -> bytes:
        unpacked = []
        while piece and (self._part or piece.strip(_PADDING)):
            if not self._part:
                # Some servers send `deflate` without its zlib header.
                has_header = piece[0] == _GZIP_START or piece[0] & 0xF == zlib.DEFLATED
                self._part = zlib.decompressobj(_ZLIB_OR_GZIP if has_header else -zlib.MAX_WBITS)
            unpacked.append(self._part.decompress(piece))
            piece = self._part.unused_data
            if self._part.eof:
                self._part = None
        return b"".join(unpacked)


def _unpacker_for(headers: dict[str, str]) -> _Unpacker | None:
    """libcurl could unpack a body too, but it refuses the common mistake of naming a charset."""
    encoding = headers.get("content-encoding", "").lower()
    if encoding in ("br", "zstd"):
        raise TransferError(f"the body is compressed with {encoding}; ask for gzip", answered=True)
    return _Unpacker() if encoding in ("gzip", "deflate") else None


def _describe(request: httpx.Request, handle: pycurl.Curl) -> None:
    """Set the request's address, method, headers and body on a handle."""
    # libcurl takes `name;` for a header whose value is empty.
    lines = [name + (b": " + value if value else b";") for name, value in request.headers.raw]
    if len(b" ".join([*lines, b""]).splitlines()) > 1:
        raise TransferError("a header holds a line break", answered=False)
    handle.setopt(pycurl.URL, str(request.url))
    handle.setopt(pycurl.HTTPHEADER, lines + _NOT_ADDED)
    if request.method == "HEAD":
        handle.setopt(pycurl.NOBODY, True)
    elif request.method != "GET":
        handle.setopt(pycurl.CUSTOMREQUEST, request.method)
        if isinstance(request.stream, httpx.ByteStream):
            handle.setopt(pycurl.POSTFIELDS, request.read())
        else:
            assert isinstance(request.stream, httpx.SyncByteStream)
            handle.setopt(pycurl.UPLOAD, True)
            handle.setopt(pycurl.INFILESIZE_LARGE, int(request.headers.get("content-length", -1)))
            handle.setopt(pycurl.READFUNCTION, _Upload(iter(request.stream)).read)


class _Upload:
    """Reads a form piece by piece, so that its files are never whole in memory."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = filter(None, pieces), io.BytesIO()

    def read(self, size: int) -> bytes:
        if data := self._piece.read(size):
            return data
        self._piece = io.BytesIO(next(self._pieces, b""))
        return self._piece.read(size)


def _proxy_for(url: httpx.URL) -> str:
    """The proxy that the environment names for this origin, or an empty text."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(url.netloc.decode()):
        return ""
    try:
        parsed = httpx.URL(proxy if "://" in proxy else f"http://{proxy}")
    except httpx.InvalidURL:
        raise ConfigError(
            "The environment's proxy is not a valid URL. Check HTTPS_PROXY and HTTP_PROXY."
        ) from None
    return str(parsed)


def write_trusted(folder: str | Path) -> Path:
    """Write the public roots, and the certificates that the environment names, into one file."""
    named = filter(None, map(os.environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")))
    bundles = [Path(certifi.where())]
    for bundle in named:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(bundle)
        except OSError as error:
            raise ConfigError(
                f"{bundle}: cannot be read as certificates ({excerpt(error.strerror or '')}). "
                "Check SSL_CERT_FILE and REQUESTS_CA_BUNDLE. In the Action's container, only "
                "files in the workspace can be seen."
            ) from None
        bundles.append(Path(bundle))
    # OpenSSL names each certificate in a folder by a hash and a number.
    for listed in filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)):
        bundles += filter(Path.is_file, Path(listed).glob("[0-9a-f]" * 8 + ".[0-9]"))
    joined = Path(folder, "ca-bundle.pem")
    joined.write_bytes(b"\n".join(map(Path.read_bytes, dict.fromkeys(bundles))))
    return joined
