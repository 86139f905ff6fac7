"""Run by gdb: stops at each address, and compares what tracelua printed there with gdb's values."""

from pathlib import Path

import gdb


def value_of(frame, path):
    name, *keys = path.split(".")
    value = frame.read_var(name)
    for key in keys:
        value = value[int(key) if key.isdigit() else key]
    return float(value) if value.type.strip_typedefs().code == gdb.TYPE_CODE_FLT else int(value)


def frames():
    """The innermost frame, and those that it is inlined into."""
    frame = gdb.newest_frame()
    yield frame
    while frame.type() == gdb.INLINE_FRAME:
        frame = frame.older()
        yield frame


def agrees(function, path, text):
    frame = next(it for it in frames() if it.name() == function)
    theirs = value_of(frame, path)
    return theirs == float(text) if isinstance(theirs, float) else (theirs - int(text)) % 2**64 == 0


def compare():
    gdb.execute("starti", to_string=True)
    bias = int(gdb.parse_and_eval("(long)&main")) - int(Path("main").read_text(), 16)
    for line in Path("addresses").read_text().split():
        gdb.Breakpoint(f"*{int(line, 16) + bias}", internal=True).silent = True
    hits, equal, function = 0, 0, None
    for line in Path("ours").read_text().splitlines():
        name, text, *rest = line.split()
        if name == "hit":
            gdb.execute("continue", to_string=True)
            assert gdb.newest_frame().pc() & 0xFFF == int(text, 16), line
            hits, function = hits + 1, rest[0]
            # At the start of an inlined copy, gdb pretends not to have entered it.
            while not any(it.name() == function for it in frames()):
                gdb.execute("step", to_string=True)
            continue
        try:
            is_equal = agrees(function, name, text)
        except (gdb.error, ValueError) as error:
            is_equal = False
            print(error)
        equal += is_equal
        if not is_equal:
            print(f"DIFFERENT {name} is {text} in {function} at {gdb.newest_frame().pc() - bias:#x}")
    print(f"RESULT {hits} hits, {equal} equal")


compare()
