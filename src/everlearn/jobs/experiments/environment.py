"""The software and hardware that a figure came from."""

import platform
import re
import sys
from pathlib import Path

from everlearn.core.threads import thread_count


def versions() -> dict[str, str]:
    """The version of Python and of each library imported so far, which includes any peer."""
    found = {"python": platform.python_version()}
    for name, module in sorted(sys.modules.copy().items()):
        if "." not in name and not name.startswith("_") and name not in sys.stdlib_module_names:
            version = getattr(module, "__dict__", {}).get("__version__")
            if isinstance(version, str):
                found[name] = str(version)
    return found


def hardware() -> dict[str, str]:
    """What a reader needs to know of this machine to judge a timing."""
    found = {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "processors": str(thread_count(None)),
    }
    if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
        found["gpu"] = cuda.get_device_name()
    return found


def _processor() -> str:
    listing = Path("/proc/cpuinfo")  # On Linux, `platform` knows only the architecture.
    names = re.findall(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else []
    return names[0] if names else platform.processor()
