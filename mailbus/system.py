"""Everything that differs between Linux and macOS."""

import os
import sys

if sys.platform == "darwin":
    import fcntl
    import select

    def sync(descriptor: int) -> None:
        # Plain fsync stops at the drive's cache here.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)

    def sync_all(descriptors: list[int]) -> None:
        for descriptor in descriptors[:-1]:
            os.fsync(descriptor)
        sync(descriptors[-1])  # Empties the drive's cache for them all.

    def start_time(pid: int) -> str | None:
        import subprocess

        fields = subprocess.run(
            ["/bin/ps", "-o", "state=,lstart=", "-p", str(pid)],
            capture_output=True,
            text=True,
            env={"LC_ALL": "C", "TZ": "UTC"},
        ).stdout.split()
        return " ".join(fields[1:]) if fields and not fields[0].startswith("Z") else None

    def exit_descriptor(pid: int) -> int:
        queue = select.kqueue()
        exited = select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)
        try:
            queue.control([exited], 0)
            return os.dup(queue.fileno())
        finally:
            queue.close()

else:

    def sync(descriptor: int) -> None:
        """Put a file or folder on the disk itself."""
        os.fsync(descriptor)

    def sync_all(descriptors: list[int]) -> None:
        """Sync several files for little more than the price of one."""
        for descriptor in descriptors[1:]:
            # Starts the write-back, so that one journal commit covers them all.
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        for descriptor in descriptors:
            sync(descriptor)

    def start_time(pid: int) -> str | None:
        """What tells a process from a later one with its pid. None if it has ended."""
        try:
            with open(f"/proc/{pid}/stat", "rb") as stat:
                fields = stat.read().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        return None if fields[0] in (b"Z", b"X") else fields[19].decode()

    def exit_descriptor(pid: int) -> int:
        """A descriptor that turns readable when the process ends. Raises ProcessLookupError."""
        return os.pidfd_open(pid)


def is_running(pid: int, started: str | None) -> bool:
    """Whether that very process still runs, and not another that was given its pid."""
    return started is not None and start_time(pid) == started
