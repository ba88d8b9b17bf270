"""The mail commands. Each is imported only when it is run."""

COMMANDS = {
    "send": "mailbus.cli.send:send",
    "scan": "mailbus.cli.scan:scan",
    "reply": "mailbus.cli.send:reply",
    "approve": "mailbus.cli.approve:approve",
    "list": "mailbus.cli.browse:list_addresses",
    "log": "mailbus.cli.browse:log",
    "show": "mailbus.cli.browse:show",
    "relay": "mailbus.cli.relay:relay",
}
