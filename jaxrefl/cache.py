"""Where jaxrefl keeps what it can make again."""

import os
import pathlib


def cache_folder() -> pathlib.Path:
    home = os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache"
    return pathlib.Path(home, "jaxrefl")
