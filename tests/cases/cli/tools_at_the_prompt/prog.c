#include "common.h"

FN void first(void) { KEEP; }
FN void second(void) { KEEP; }

int main(void)
{
	for (int i = 0; i < 3; i++)
		first();
	for (int i = 0; i < 7; i++)
		second();
}
