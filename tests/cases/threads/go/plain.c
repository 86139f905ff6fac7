#include "common.h"

FN int add(int a, int b) { return a + b; }
FN int twice(int n) { int first = add(n, 1); return first + add(n, 2); }
FN void rest(void) { KEEP; }
int main(void) { int sum = twice(5); rest(); return sum != 13; }
