#include <stdlib.h>

#include "common.h"

int main(void)
{
	for (int i = 0; i < 3; i++) {
		free(malloc(4321));
		if (write(1, "", 0) != 0)
			return 1;
	}
}
