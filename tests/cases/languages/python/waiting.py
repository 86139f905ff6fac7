"""Leaves threads waiting in several ways, and prints their tracebacks as `threads.lua` does."""

import asyncio
import os
import sys
import threading
import time

held = threading.Lock()
held.acquire()


def wait(_=None):
    held.acquire()


def through_c():
    sorted([1], key=wait)


def générateur():
    yield wait()


def delegating():
    yield from générateur()


def recursive(depth=60):
    return recursive(depth - 1) if depth else list(delegating())


async def task():
    wait()


def spin():
    while True: pass  # fmt: skip


def traceback(frame):
    names = []
    while frame:
        names.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
        frame = frame.f_back
    return " ".join(names)


scenes = [wait, through_c, recursive, lambda: asyncio.run(task()), spin]
threads = [threading.Thread(target=scene, daemon=True) for scene in scenes]
for thread in threads:
    thread.start()
ends = ("wait:14 ", "spin:38 ")
while not all(traceback(sys._current_frames()[it.ident]).startswith(ends) for it in threads):
    time.sleep(0.01)
for thread in threads:
    print(traceback(sys._current_frames()[thread.ident]), flush=True)
os.mkdir("ready")
wait()
