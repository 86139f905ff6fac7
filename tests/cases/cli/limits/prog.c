#include "common.h"

char text[8192];

FN void target(char *bytes) { KEEP; }

int main(void) { target(text); KEEP; }
