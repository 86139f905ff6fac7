#include <stdio.h>
#include <stdlib.h>

void NAME(void) { puts(getenv("HOME")); }
