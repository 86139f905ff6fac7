#include <dlfcn.h>
#include <stdlib.h>
#include "common.h"

extern int shared, untouched;
extern char **environ;
int bump(void);

FN void look(int *copy) { __asm__ volatile("" : : "r"(copy) : "memory"); }

int main(void)
{
	static char *only[] = { "ONLY=this", 0 };

	environ = only;
	shared = 10;
	untouched = 20;
	bump();
	look(&shared);
	/* Twins, of which each may take the other's place. */
	for (int i = 0; i < 3; i++) {
		void *plug_in = dlopen(i == 1 ? "./libtwo.so" : "./libone.so", RTLD_NOW);

		look(0);
		dlclose(plug_in);
	}
	return 0;
}
