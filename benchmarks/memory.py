from pathlib import Path


def peak_bytes():
    """Of this process alone: `getrusage` would include what its parent held."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
