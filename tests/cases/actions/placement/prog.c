/* Calls request() 1,000 times: with 0 to 999, and with four paths in turn. */
#include "common.h"

FN long request(long number, const char *path) { KEEP; return number % 10; }

int main(void)
{
	static const char *const paths[] = { "/etc/hosts", "/tmp/a.log", "/etc/passwd", "relative" };

	for (long number = 0; number < 1000; number++)
		request(number, paths[number % 4]);
}
