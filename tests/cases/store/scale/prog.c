#include <stdio.h>
#include <stdlib.h>
#include "common.h"

FN void item(long n, const char *text) { KEEP; }

/* usage: prog CALLS TEXT_LENGTH MICROSECONDS_A_HUNDRED */
int main(int argc, char **argv)
{
	char text[4000];

	for (long n = 0; n < atol(argv[1]); n++) {
		snprintf(text, sizeof(text), "%0*ld", atoi(argv[2]), n);
		item(n, text);
		if (atoi(argv[3]) && n % 100 == 0)
			usleep(atoi(argv[3]));
	}
}
