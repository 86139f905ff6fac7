"""Calls in a known order, by every kind of call, for so many seconds."""

import sys
import time


def leaf(n):
    return n + 1


def other_leaf(n):
    return n - 1


def generator():
    for n in range(5):
        yield leaf(n)


def from_c():
    return sum(map(other_leaf, range(5))) + sum(generator())


def fails():
    raise KeyError


def catches():
    try:
        fails()
    except KeyError:
        return leaf(0)


def main():
    print("ready", flush=True)
    end = time.process_time() + float(sys.argv[1])
    while time.process_time() < end:
        for _ in range(1000):
            from_c()
            catches()


main()
