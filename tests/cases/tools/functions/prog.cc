#include <string.h>
#include "common.h"

extern "C" {
FN long leaf(long n) { KEEP; return 2 * n; }
FN void branch(void) { leaf(1); leaf(2); KEEP; }
FN int nap(int milliseconds) { usleep(1000 * milliseconds); return milliseconds; }
FN int greet(const char *name, int times) { return times * strlen(name); }
FN void thrower(void) { throw 1; }
FN void catcher(void) { try { thrower(); } catch (int) { leaf(3); } KEEP; }
FN void quit(void) { _exit(0); }
}

int main()
{
	branch();
	nap(300);
	nap(0);
	greet("a \"b\"\033[2J", -2);
	catcher();
	quit();
}
