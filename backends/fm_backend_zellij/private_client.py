"""A client of our own on a zellij 0.43 server, which speaks MessagePack on its socket.

That release's command line acts on whatever pane a person has focused. A client has a focus of its own,
and can name a pane. The messages are those of 0.43 alone, whose sockets are in a folder named for the
exact release. The client is only a connection, so it ends with the command, however that ends.
"""

from __future__ import annotations

import contextlib
import queue
import socket
import threading

import msgpack

from controlplane.sdk import REPLY_LIMIT, RuntimeUnknown
from fm_backend_zellij.driver import client_focuses

_NO_CALL_STACK = [["Empty"] * 6]


class PrivateClient:
    """A client of our own, on zellij's socket.

    Actions are carried out in the order sent, so a reply shows that the earlier ones are done.
    """

    def __init__(self, connection: socket.socket, name: str, timeout: float) -> None:
        self._connection = connection
        self._name = name
        self._timeout = timeout
        self._replies: queue.SimpleQueue[object] = queue.SimpleQueue()
        self.connected = True
        # The server drops a client that leaves its screen updates unread.
        threading.Thread(target=self._listen, daemon=True).start()

    def act(self, *actions: object) -> None:
        self._send(*({"Action": [action, None, None]} for action in actions))

    def attach(self, rows: int, columns: int) -> None:
        """Become a client with a focus, no key bindings, and a screen of this size."""
        config = {
            **{table: {} for table in ("keybinds", "options", "themes")},
            "plugins": {"aliases": {}},
            "ui": {"pane_frames": {"rounded_corners": False, "hide_session_name": False}},
            "env": {"env": {}},
            "background_plugins": [],
            "web_client": {"font": "monospace", "cursor_blink": False, "mac_option_is_meta": True},
        }
        screen = {"size": {"rows": rows, "cols": columns}, "style": _plain_style()}
        self._send({"AttachClient": [screen, config, {}, None, None, False]})
        self.tab_names()

    def tab_names(self) -> list[str]:
        return self._ask("QueryTabNames")

    def focuses(self) -> set[tuple[int, str]]:
        return client_focuses("\n".join(self._ask("ListClients")))

    def close(self) -> None:
        self.connected = False
        with contextlib.suppress(OSError):
            self._connection.setblocking(False)
            self._connection.send(msgpack.packb(["ClientExited", _NO_CALL_STACK]))
            self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()

    def _ask(self, query: str) -> list[str]:
        self.act(query)
        try:
            reply = self._replies.get(timeout=self._timeout)
        except queue.Empty:
            raise self._fail(f"did not answer within {self._timeout:g} s") from None
        if reply is None:
            raise self._fail("closed the connection")
        if not isinstance(reply, list) or not all(isinstance(line, str) for line in reply):
            raise self._fail("sent a reply that cannot be read")
        return reply

    def _send(self, *messages: object) -> None:
        try:
            self._connection.sendall(b"".join(msgpack.packb([each, _NO_CALL_STACK]) for each in messages))
        except UnicodeEncodeError as error:
            raise RuntimeUnknown(f"zellij cannot take {error.object!r}: it is not UTF-8") from None
        except OSError as error:
            raise self._fail(f"took no message: {error.strerror or error}") from None

    def _fail(self, what: str) -> RuntimeUnknown:
        self.close()  # a late reply must not pass for that of the next question
        return RuntimeUnknown(f"{self._name} {what}")

    def _listen(self) -> None:
        messages = msgpack.Unpacker(max_buffer_size=REPLY_LIMIT)
        last: object = None
        try:
            while self.connected and (chunk := self._receive()):
                messages.feed(chunk)
                for message, _ in messages:
                    if isinstance(message, dict) and "Log" in message:
                        self._replies.put(message["Log"])
                    elif isinstance(message, dict) and "Exit" in message:
                        return
        except (ValueError, TypeError, msgpack.UnpackException) as error:
            last = error
        finally:
            self.connected = False
            self._replies.put(last)

    def _receive(self) -> bytes:
        while True:
            try:
                return self._connection.recv(1 << 16)
            except TimeoutError:
                continue
            except OSError:
                return b""


def _plain_style() -> list[object]:
    """Legible colours, since the server lends the newest client's to the frames of new tabs."""
    white, black, green = ({"EightBit": number} for number in (7, 0, 2))
    text, frame = [white, black, *[green] * 4], [green, black, *[green] * 4]
    players = [{"EightBit": 1 + number % 6} for number in range(10)]
    return [[*[text] * 9, None, *[frame] * 4, players], False, False]
