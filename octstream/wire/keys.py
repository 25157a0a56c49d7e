"""CURVE keys, and the rule that nothing leaves this machine without them.

The daemon is the CURVE server on both of its sockets, whichever side binds, so that it alone keeps an allow-list.
"""

import ipaddress
import os
import re
import secrets
import threading
import tomllib
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

import zmq

from octstream.model.errors import InputError

KeyPath = str | os.PathLike[str]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def attach(socket: zmq.Socket, url: str, *, bind: bool) -> None:
    """Bind or connect, but never beyond this machine without CURVE."""
    try:
        address = urlsplit(url)
        if address.scheme == "tcp" and not url.endswith(":*"):
            _ = address.port  # ZeroMQ would take 99999 for 34463
    except ValueError as error:
        raise InputError(f"{url!r} is not an address: {error}") from None
    if address.scheme not in ("tcp", "ipc"):
        raise InputError(f"{url!r} is not a ZeroMQ address such as tcp://127.0.0.1:5555")
    if address.scheme == "tcp":
        host = address.hostname or ""
        if not is_loopback(host) and socket.get(zmq.MECHANISM) != zmq.CURVE:
            raise InputError(f"{url} reaches beyond this machine, which takes CURVE keys: see `octstream keys --help`")
        socket.set(zmq.IPV6, ":" in host)
        if host == "localhost":
            url = "tcp://127.0.0.1" + address.netloc[len(host) :]  # ZeroMQ binds to no names
    # A peer whose cable was pulled is noticed in half a minute.
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 1, 15, 5, 3
    try:
        socket.bind(url) if bind else socket.connect(url)
    except zmq.ZMQError as error:
        raise InputError(
            f"cannot {'listen on' if bind else 'connect to'} {url}: {zmq.strerror(error.errno or 0)}"
        ) from None


def _read(path: Path, *names: str) -> list[bytes]:
    try:
        fields = tomllib.loads(path.read_text("utf-8-sig"))
        keys = [fields[name].encode() for name in names]
    except OSError as error:
        raise InputError(f"cannot read the key file {path}: {error.strerror}") from None
    except (ValueError, KeyError, AttributeError):
        keys = [b""]
    if any(len(key) != 40 for key in keys):
        raise InputError(f"{path} is not the right kind of key file: it should hold the keys {', '.join(names)}")
    return keys


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(0o700, exist_ok=True)
    with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)


def _write_keys(path: Path, **keys: bytes) -> None:
    _write(path, "".join(f"{name} = '{key.decode()}'\n" for name, key in keys.items()))


def make_keys(folder: Path, clients: Iterable[str]) -> list[Path]:
    """Make whatever `folder` lacks of the daemon's key, the HTTP token and a key for each client. Replaces nothing."""
    clients = list(clients)
    for name in clients:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
            raise InputError(f"a client's name has only letters, digits, - and _, and {name!r} does not")
        if (old := folder / "clients" / f"{name}.key").exists() and not (folder / "allowed" / f"{name}.pub").exists():
            raise InputError(f"{name} was shut out, and its key may be in other hands. Delete {old} to get a new one")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    made = []
    if not (own := folder / "daemon.key").exists():
        public, secret = zmq.curve_keypair()
        _write_keys(own, public=public, secret=secret)
        made.append(own)
    if not (token := folder / "http.token").exists():
        _write(token, secrets.token_urlsafe(32) + "\n")
        made.append(token)
    for name in clients:
        allowed, client = folder / "allowed" / f"{name}.pub", folder / "clients" / f"{name}.key"
        if not allowed.exists():
            public, secret = zmq.curve_keypair()
            _write_keys(client, public=public, secret=secret, daemon=_read(own, "public")[0])
            _write_keys(allowed, public=public)
            made += client, allowed
    return made


def secure_client(socket: zmq.Socket, key: KeyPath | None) -> None:
    if key is not None:
        keys = _read(Path(key), "public", "secret", "daemon")
        socket.curve_publickey, socket.curve_secretkey, socket.curve_serverkey = keys


class AllowList:
    """Admits the clients whose public keys are in the folder's `allowed/` when they connect."""

    def __init__(self, context: zmq.Context, folder: Path) -> None:
        from zmq.auth import Authenticator

        self._folder = folder
        self._public, self._secret = _read(folder / "daemon.key", "public", "secret")
        self._authenticator = Authenticator(context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback(credentials_provider=self)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._answer, name="keys", daemon=True)
        self._thread.start()

    def _answer(self) -> None:
        """pyzmq's own thread would wait through asyncio, whose default loop on Windows cannot watch a socket."""
        import asyncio

        requests = self._authenticator.zap_socket
        while not self._closing.is_set():
            if requests.poll(100):
                asyncio.run(self._authenticator.handle_zap_message(requests.recv_multipart()))

    def secure(self, socket: zmq.Socket) -> None:
        socket.curve_publickey, socket.curve_secretkey, socket.curve_server = self._public, self._secret, True

    def callback(self, domain: str, key: bytes) -> bool:
        for path in (self._folder / "allowed").glob("*.pub"):
            try:
                if _read(path, "public") == [key]:
                    return True
            except InputError:
                continue  # one bad file must not lock the others out
        return False

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self._authenticator.stop()
