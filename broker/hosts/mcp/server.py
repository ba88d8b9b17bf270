"""A session's tools over MCP, on standard input and output."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from importlib.metadata import version
from typing import Any

from broker.hosts.mcp.receipts import Receipts, Return
from broker.rpc.channel import connected
from mailbus.errors import MailbusError, Refused, explain, needs_extra
from mailbus.store import Store

try:
    from mcp import types
    from mcp.server.context import ServerRequestContext
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server
except ImportError:
    raise Refused(needs_extra("mcp")) from None

AddressFor = Callable[[Mapping[str, Any]], str]
AroundCall = Callable[[Mapping[str, Any]], AbstractAsyncContextManager[object]]

_PROGRESS_EVERY = 2  # Seconds. Many clients start their timeout again at each.


def serve(store: Store, address_for: AddressFor) -> None:
    """Serve a host's live session. `address_for` gets a request's `_meta`, and may block."""
    asyncio.run(serve_async(store, address_for, has_runs=True))


async def serve_async(
    store: Store,
    address_for: AddressFor,
    *,
    has_runs: bool = False,
    around_call: AroundCall = nullcontext,
) -> None:
    receipts = Receipts(store, has_runs=has_runs)

    async def list_tools(ctx: ServerRequestContext[Any], _params: object) -> types.ListToolsResult:
        address = await asyncio.to_thread(address_for, ctx.meta or {})
        async with connected(store, address) as broker:
            declared = (await broker.call("declarations"))["tools"]
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=t["name"], description=t["description"], input_schema=t["parameters"]
                )
                for t in declared
                if not t["hidden"]
            ]
        )

    async def call_tool(
        ctx: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        meta, progress = ctx.meta or {}, asyncio.create_task(_report_progress(ctx))
        try:
            address = await asyncio.to_thread(address_for, meta)
            await receipts.called(params.name, meta)
            async with around_call(meta), connected(store, address) as broker:
                output = await broker.call(
                    "tool", name=params.name, arguments=params.arguments or {}
                )
            text, is_error = output["text"], False
            if output["keys"]:
                sent = Return(address, text, output["keys"])
                text = await receipts.returning(str(ctx.request_id), sent, meta)
        except (MailbusError, OSError) as error:
            text, is_error = explain(error), True
        finally:
            progress.cancel()
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    async def cancelled(_ctx: object, params: types.CancelledNotificationParams) -> None:
        await receipts.cancelled(str(params.request_id))

    server = Server(
        "mailbus", version=version("mailbus"), on_list_tools=list_tools, on_call_tool=call_tool
    )
    server.add_notification_handler(
        "notifications/cancelled", types.CancelledNotificationParams, cancelled
    )
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
    await receipts.client_left()


async def _report_progress(ctx: ServerRequestContext[Any]) -> None:
    for seconds in itertools.count(_PROGRESS_EVERY, _PROGRESS_EVERY):
        await asyncio.sleep(_PROGRESS_EVERY)
        await ctx.session.report_progress(seconds, message="Still waiting.")
