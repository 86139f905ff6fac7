"""Each scene calls mark(), which prints the stack that a tracer must see at its system call."""

import asyncio
import ctypes
import os
import sys
import threading
import time


def mark():
    frame, frames = sys._getframe(1), []
    while frame:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.append(f"{name}@{code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    os.write(1, (" ".join(frames) + "\n").encode())
    os.access("mark", os.F_OK)
    return 0


class Cart:
    def __init__(self):
        mark()

    def __del__(self):
        mark()

    @property
    def total(self):
        return sorted([1], key=lambda _: mark())


def inner_generator():
    try:
        yield mark()
    except KeyError:
        yield mark()


def generators():
    def outer():
        yield from inner_generator()

    running = outer()
    next(running)
    # In 3.9 the traceback itself stops at the generator.
    running.throw(KeyError) if sys.version_info >= (3, 10) else mark()


def coroutines():
    async def fetch():
        await asyncio.sleep(0)
        return mark()

    async def serve():
        return await fetch()

    asyncio.run(serve())


def recursion(depth=700):
    return recursion(depth - 1) if depth else mark()


def through_c(depth=60):
    return list(map(through_c, [depth - 1])) if depth else mark()


def callback():
    compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(lambda a, b: mark())
    ctypes.CDLL(None).qsort((ctypes.c_int * 2)(), 2, 4, compare)


def café():
    def 合計():
        def 𠀀():
            mark()

        𠀀()

    合計()


def reused_code():
    for name, file, gap in [(f"f{n:02}", "a", 0) for n in range(20)] + [("f", f"a{n:02}", 0) for n in range(20)]:
        run_source(name, file, gap)
    for gap in range(20):
        run_source("f", "a", gap)


def run_source(name, file, gap):
    names = {"mark": mark}
    exec(compile(f"def {name}():" + "\n" * gap + f"\n  mark()\n{name}()", file, "exec"), names)
    names.clear()


def long_function():
    exec(compile("x = 1\n" * 5000 + "mark()", "long", "exec"), {"mark": mark})


class Finder:
    """The frames of the import system are part of the interpreter's own file."""

    def find_spec(self, *_):
        mark()


def importing():
    sys.meta_path.insert(0, Finder())
    try:
        import no_such_module  # noqa: F401
    except ImportError:
        sys.meta_path.pop(0)


def threads():
    workers = [threading.Thread(target=lambda: Cart().total) for _ in range(3)]
    for worker in workers:
        worker.start()
        worker.join()


def forked():
    child = os.fork()
    if not child:
        os._exit(mark())
    os.waitpid(child, 0)


# The second time, the kernel has the rules to walk the native frames by itself.
for _ in range(2):
    for scene in (
        generators, coroutines, recursion, through_c, callback, café, reused_code, long_function, importing,
        threads, forked,
    ):
        scene()
    time.sleep(0.3)
