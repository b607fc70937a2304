from pathlib import Path


def peak_bytes(process="self"):
    """Of one process alone: `getrusage` would include what its parent held."""
    return 1024 * int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0])
