"""Calls in both directions over a broker's socket, as one JSON object a line.

{"id": 1, "call": NAME, "args": {...}}    answered by {"id": 1, "result": ...}
                                          or {"id": 1, "error": TEXT, "kind": KIND}
{"call": NAME, "args": {...}}             needs no answer
{"cancel": 1}                             gives up on a call
"""

import asyncio
import inspect
import itertools
import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from broker.rpc import typed
from mailbus import files
from mailbus.envelope import MAX_FILE
from mailbus.errors import Disconnected, MailbusError, Refused, from_wire, to_wire

MAX_LINE = MAX_FILE
_GONE = "The other end of the connection has gone."

T = TypeVar("T")
Handler = Callable[..., Any]


class Peer:
    """One connection. Handlers start in the order that their calls came, and run side by side.

    A handler gets each argument in the type of its annotation, and a call that does not fit is
    refused. Structs and dataclasses may be sent as they are.
    """

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.handlers: dict[str, Handler] = {}
        self.closed = asyncio.Event()
        self._reader, self._writer = reader, writer
        self._numbers = itertools.count(1)
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._serving: dict[asyncio.Task[None], object] = {}

    def tell(self, name: str, /, **args: Any) -> None:
        self._send({"call": name, "args": args})

    async def call(self, name: str, /, **args: Any) -> Any:
        if self._writer.is_closing():
            raise Disconnected(_GONE)
        number = next(self._numbers)
        answer = self._answers[number] = asyncio.get_running_loop().create_future()
        try:
            self._send({"id": number, "call": name, "args": args})
            return await answer
        except asyncio.CancelledError:
            self._send({"cancel": number})
            raise
        finally:
            del self._answers[number]

    async def ask(self, name: str, kind: type[T], /, **args: Any) -> T:
        """A call whose answer must be of one type."""
        return typed.convert(await self.call(name, **args), kind, f"The answer to {name}")

    async def serve(self) -> None:
        """Read until the other end goes, or sends what is no message."""
        try:
            while line := await self._reader.readline():
                self._receive(json.loads(line))
            await asyncio.sleep(0)  # Lets the calls that came last begin.
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            self._send({"error": f"That is not a message for a mailbus broker: {error}"})
        except ConnectionError:
            pass
        finally:
            self.close()
            self.closed.set()
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_exception(Disconnected(_GONE))
            for task in self._serving:
                task.cancel()

    def close(self) -> None:
        self._writer.close()

    def _receive(self, message: dict[str, Any]) -> None:
        if "call" in message:
            number, args = message.get("id"), message.get("args", {})
            task = asyncio.create_task(self._answer(number, str(message["call"]), args))
            self._serving[task] = number
            task.add_done_callback(self._serving.pop)
        elif "cancel" in message:
            for task, number in self._serving.items():
                if number is not None and number == message["cancel"]:
                    task.cancel()
        elif (answer := self._answers.get(message["id"])) and not answer.done():
            if "error" in message:
                answer.set_exception(from_wire(message))
            else:
                answer.set_result(message.get("result"))

    async def _answer(self, number: object, name: str, args: dict[str, Any]) -> None:
        try:
            if name not in self.handlers:
                raise Refused(f"There is no call {name!r:.60} here.")
            handler = self.handlers[name]
            result = handler(**typed.arguments(name, handler, args))
            outcome: dict[str, Any] = {
                "result": await result if inspect.isawaitable(result) else result
            }
        except (MailbusError, OSError) as error:
            outcome = to_wire(error)
        except Exception as error:
            logging.exception("The call %s failed", name)
            outcome = to_wire(
                MailbusError(f"mailbus failed at {name}: {error!r:.300}. See its broker.log.")
            )
        if number is not None:
            self._send({"id": number, **outcome})

    def _send(self, message: dict[str, Any]) -> None:
        if not self._writer.is_closing():
            self._writer.write(files.to_json(msgspec.to_builtins(message)) + b"\n")
