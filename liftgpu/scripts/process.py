"""`liftgpu run`, in the script's interpreter: what happens before and after the script."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Set

from liftgpu import account
from liftgpu.errors import DeviceError
from liftgpu.monitor.imports import own_imports
from liftgpu.monitor.watcher import watcher
from liftgpu.scripts.settings import Settings
from liftgpu.scripts.watch import Watch

_STARTING = 0.06  # seconds, for the command's own interpreter and these imports


def start(before: Set[str]) -> None:
    """`before` names the modules that Python had imported by itself."""
    settings = Settings.imported()
    try:
        watch = Watch(settings)
    except DeviceError as error:
        print(f"liftgpu: {error}", file=sys.stderr, flush=True)
        os._exit(1)  # `site` would go on after an exception
    account.process.add(-_STARTING)
    # The runtime needs this, and a thread that outlives the main one is not allowed to import it.
    __import__("concurrent.futures.thread")
    folder = os.path.dirname(os.path.realpath(settings.file)) if settings.file else os.getcwd()
    own_imports.keep_apart_from(folder, before)
    # As the first to be registered it comes last, after the script's threads and own handlers.
    atexit.register(_finish, watch, os.getpid())


def _finish(watch: Watch, owner: int) -> None:
    watcher.stop()
    if os.getpid() != owner:
        return
    watch.save()
    with contextlib.suppress(OSError, ValueError):  # the script may have closed it
        if watch.settings.summarises and sys.stderr and sys.stderr.isatty():
            print(watch.summary(), file=sys.stderr)
    # Any `exec` of a string, as in an import, makes CPython forget that it is to die of SIGINT.
    if getattr(sys, "last_type", None) is KeyboardInterrupt:
        with contextlib.suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
