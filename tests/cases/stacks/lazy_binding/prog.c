#include "common.h"
void chosen(void);
FN void first_use(void) { chosen(); KEEP; }
int main(void) { first_use(); KEEP; }
