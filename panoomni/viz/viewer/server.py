"""The server, and the one thread on which everything that the page asks for is done, in order."""

import contextlib
import html
import io
import queue
import re
import threading
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from unittest import mock

import viser
import websockets.asyncio.server

from panoomni.errors import PanoOmniError

_OWN_PAGES = re.compile(r"http://(127\.0\.0\.1|localhost)(:\d+)?")


def guarded_server(port: int) -> viser.ViserServer:
    """A server on loopback, at `port` or the next free one, that only its own page can connect to."""
    # viser lets any web page connect, which could then read the user's photos and replace their corrections.
    guarded = partial(websockets.asyncio.server.serve, origins=[_OWN_PAGES])
    with mock.patch("websockets.asyncio.server.serve", guarded), contextlib.redirect_stdout(io.StringIO()):
        return viser.ViserServer("127.0.0.1", port, "panoomni", verbose=False)


def paragraphs(sentences: Sequence[str], style: str = "") -> str:
    """HTML in which each of the `sentences` stays text."""
    start = f'<p style="margin: 0 0.8em 0.5em; font-size: 0.8em; overflow-wrap: anywhere; {style}">'
    return "".join(f"{start}{html.escape(one)}</p>" for one in sentences if one)


class Worker:
    """Runs actions one by one, and `redraw` whenever none is waiting, so that a slider never builds up a backlog.

    `report` gets the message of an action that fails, and an empty one before each action.
    """

    def __init__(self, redraw: Callable[[], None], report: Callable[[str], None]) -> None:
        self._redraw, self._report = redraw, report
        self._actions: queue.Queue[Callable[[], object] | None] = queue.Queue()
        self._shown: dict[int, object] = {}
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while (action := self._actions.get()) is not None:
            self._report("")
            self._attempt(action)
            if self._actions.empty():
                self._attempt(self._redraw)
            self._actions.task_done()

    def _attempt(self, action: Callable[[], object]) -> None:
        try:
            action()
        except (PanoOmniError, OSError) as error:
            self._report(str(error))
        except Exception as error:  # the corrections in memory must outlast a fault of ours
            traceback.print_exc()
            self._report(f"The viewer failed with {error!r}. The terminal has the details.")

    def submit(self, action: Callable[..., object], *arguments: object) -> None:
        """Run `action` after those before it."""
        self._actions.put(partial(action, *arguments))

    def wait(self) -> None:
        """Return once everything so far is done and drawn."""
        self._actions.join()

    def stop(self) -> None:
        """Finish what is waiting, and end."""
        self._actions.put(None)
        self._thread.join()

    def on_event(self, register: Callable[[Any], object], action: Callable[[Any], object]) -> None:
        """Pass `action` each event that a user causes."""

        async def enqueue(event: Any) -> None:  # viser keeps the order only of coroutines
            if event.client is not None:
                self.submit(action, event)

        register(enqueue)

    def on_press(self, register: Callable[[Any], object], action: Callable[[], object]) -> None:
        """Run `action` when a user presses a button or a key."""
        self.on_event(register, lambda _: action())

    def on_input(self, control: Any, action: Callable[[Any], object] = lambda _: None) -> None:
        """Pass `action` each value that a user gives `control`."""

        def take(value: object) -> None:
            self.assume(control, value)
            action(value)

        async def enqueue(event: Any) -> None:
            if event.client is not None:
                self.submit(take, control.value)

        control.on_update(enqueue)

    def assume(self, control: Any, value: object) -> None:
        """Take it that `control` stands for `value` already. With None, the next `show` is sure to set it."""
        self._shown[id(control)] = value

    def show(self, control: Any, value: object) -> None:
        """Set `control`, unless it stood for `value` already: the user may since have typed or slid further."""
        if self._shown.get(id(control)) != value:
            control.value = self._shown[id(control)] = value
