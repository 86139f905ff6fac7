#include "common.h"
void stepped(void);
FN void caller(void) { stepped(); KEEP; }
int main(void) { caller(); KEEP; }
