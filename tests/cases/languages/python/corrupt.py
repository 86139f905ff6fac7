"""Damages its own frames for the length of one system call."""

import ctypes
import os
import sys


def with_word(address, value):
    word = ctypes.c_uint64.from_address(address)
    old, word.value = word.value, value
    os.access("mark", os.F_OK)
    word.value = old


def circle():
    header = object.__basicsize__
    frame = sys._getframe()
    if sys.version_info < (3, 11):
        return with_word(id(frame) + 24, id(frame))
    running = ctypes.c_uint64.from_address(id(frame) + header + 8).value
    with_word(running + (48 if sys.version_info < (3, 12) else 8), running)


def huge_name():
    def victim():
        with_word(id(name) + object.__basicsize__, 1 << 30)

    name = f"name of {os.getpid()}"
    names = {"co_name": name} if sys.version_info < (3, 11) else {"co_qualname": name}
    victim.__code__ = victim.__code__.replace(**names)
    victim()


circle()
huge_name()
circle()
os.access("mark", os.F_OK)
