"""Where downloads and compiled programs are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Return $JAXHPO_CACHE, or else the user's cache folder for jaxhpo."""
    folder = os.environ.get("JAXHPO_CACHE") or platformdirs.user_cache_dir("jaxhpo")
    return Path(folder).expanduser()
