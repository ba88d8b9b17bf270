"""The fence for a session that has lost its broker: a command that still runs still holds it."""

import asyncio
import os

from broker.workspace.fence import control
from broker.workspace.fence.schedule_file import ScheduleFile
from mailbus import settings
from mailbus.store import Store

if __name__ == "__main__":
    asyncio.run(control.until_open(ScheduleFile.of(Store(), settings.checkout_of(os.getcwd()))))
