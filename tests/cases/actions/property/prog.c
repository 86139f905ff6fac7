/* Calls hit() with integers from the edges of their range and between them, and with strings. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include "common.h"

#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define HITS 40

FN void hit(long number, long a, long b, long c, const char *text) { KEEP; }

static const long edges[] = {
	0, 1, -1, 2, -2, 3, 7, 63, 64, -63, -64, 1000, -1000, 999, INT_MAX, INT_MIN, UINT_MAX,
	1L << 53, (1L << 53) + 1, -(1L << 53) - 1, 9007199254740999999, LONG_MAX, LONG_MAX - 1,
	LONG_MIN, LONG_MIN + 1,
};

static const char *const texts[] = {
	"", "a", "ab", "abc", "/etc/passwd", "/etc/", "12", "eight ch", "eight ch+", "a.b", "\xff\xfe",
	"abababababababababc", NULL,
};

static long integer(void)
{
	long bits = (unsigned long)random() << 42 ^ random() << 21 ^ random();

	switch (random() % 3) {
	case 0:
		return edges[random() % COUNT(edges)];
	case 1:
		return random() % 13 - 4;
	default:
		return bits >> random() % 3 * (random() % 32);
	}
}

int main(int argc, char **argv)
{
	char buffer[64];

	srandom(argc > 1 ? atoi(argv[1]) : 1);
	for (long number = 1; number <= HITS; number++) {
		const char *text = texts[random() % COUNT(texts)];
		long a = integer(), b = integer(), c = integer();

		hit(number, a, b, c, text ? strncpy(buffer, text, sizeof(buffer) - 1) : NULL);
	}
}
