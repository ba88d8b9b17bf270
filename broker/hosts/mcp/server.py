"""A session's tools over MCP, on standard input and output."""

import asyncio
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Any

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


def serve(store: Store, address_for: AddressFor) -> None:
    """Serve a host's live session. `address_for` gets a request's `_meta`, and may block."""
    asyncio.run(serve_async(store, address_for))


async def serve_async(store: Store, address_for: AddressFor) -> None:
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
        try:
            address = await asyncio.to_thread(address_for, ctx.meta or {})
            async with connected(store, address) as broker:
                output = await broker.call(
                    "tool", name=params.name, arguments=params.arguments or {}
                )
                if output["keys"]:
                    # MCP has no receipts, so handing mail over is as near as we get to storing it.
                    await broker.call("stored", keys=output["keys"])
            text, is_error = output["text"], False
        except (MailbusError, OSError) as error:
            text, is_error = explain(error), True
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    server = Server(
        "mailbus", version=version("mailbus"), on_list_tools=list_tools, on_call_tool=call_tool
    )
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())
