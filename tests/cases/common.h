/* Copied beside the sources of every case. */
#include <unistd.h>

/* Marks a function that the compiler must not inline, clone or drop. */
#if __has_attribute(noipa)
#define FN __attribute__((noipa))
#else
#define FN __attribute__((noinline, used))
#endif

/* Put after a call, so that it does not become a jump. */
#define KEEP __asm__ __volatile__("" : : : "memory")
