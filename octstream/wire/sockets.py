"""Two things that each frame asks of a socket. pyzmq's own ways spend more on its enums than on the socket."""

import zmq

_READABLE = int(zmq.POLLIN)


def is_readable(socket: zmq.Socket) -> bool:
    return bool(int(socket.get(zmq.EVENTS)) & _READABLE)


def receive_parts(socket: zmq.Socket) -> list[zmq.Frame]:
    parts = [socket.recv(copy=False)]
    while parts[-1].more:
        parts.append(socket.recv(copy=False))
    return parts
