#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include "common.h"

FN void value(long n) { KEEP; }
FN void word(const char *text) { KEEP; }
FN void shared(long n) { KEEP; }
FN void from_left(void) { value(1000); KEEP; }
FN void from_right(void) { value(-1000); KEEP; }

static void *work(void *unused)
{
	for (long i = 0; i < 2000; i++)
		shared(i);
	return unused;
}

int main(void)
{
	static char long_word[4000];
	const char *words[] = { "fig", "", "exactly8", "nine more", "fig", long_word, "fig" };
	pthread_t threads[4];

	for (long n = 1; n <= 100; n++)
		value(n);
	from_left();
	from_right();
	from_left();
	snprintf(long_word, sizeof(long_word), "%03999d", 7);
	for (int i = 0; i < 7; i++)
		word(words[i]);
	for (int i = 0; i < 4; i++)
		pthread_create(&threads[i], 0, work, 0);
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], 0);
}
