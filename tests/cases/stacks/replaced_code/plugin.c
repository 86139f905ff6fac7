#include "common.h"
/* The two builds are as long as each other, but their frames differ. */
void NAME(void (*back)(void)) { volatile char pad[SIZE]; pad[0] = 0; back(); KEEP; }
