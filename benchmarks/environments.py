"""An environment of its own for each peer, since their pins clash with ours and with each other's."""

import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent / ".envs"


def environment(name: str, *requirements: str) -> Path:
    """The Python of an environment that holds these requirements, installed on first use."""
    folder = ROOT / name
    python, record = folder / "bin" / "python", folder / "requirements.txt"
    wanted = "\n".join(requirements)
    if not record.exists() or record.read_text() != wanted:
        print(f"Installing {', '.join(requirements)} in {folder}", flush=True)
        venv.create(folder, clear=True, with_pip=True, symlinks=True, upgrade_deps=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        record.write_text(wanted)
    return python
