#include "common.h"

volatile int sink, input = 4;

FN void consume(const char *text, int n) { sink = text[0] + n; }

/* The compiler drops `unused` and `factor`, so `n` moves to the first register. */
static __attribute__((noinline)) int scale(int unused, int factor, int n)
{
	sink = n;
	return n * factor;
}

static inline __attribute__((always_inline)) void note(const char *text, int n)
{
	sink = 0;
	n++;
	consume(text, n);
}

FN void caller(int n)
{
	note("from caller", n);
	KEEP;
}

/* GCC splits off the part after the test, and inlines it back. */
int split(int n)
{
	if (__builtin_expect(n < 100, 1))
		return n;
	for (int i = 0; i < n; i++) {
		consume("a", i);
		consume("b", i);
		consume("c", i);
	}
	return sink;
}

FN int loop(int times)
{
	int total = 0;

	for (int i = 0; i < times; i++) {
		consume("loop", i); /* line 45 */
		total += i;
	}
	return total + times;
}

int main(void)
{
	sink = scale(input, 9, input + 1);
	sink = scale(input, 9, input + 2);
	caller(input);
	note("from main", 20);
	sink = split(input) + split(input + 100);
	sink = loop(input - 1);
	return 0;
}
