# Writes a program that calls each of 2,000 functions once.
echo '#include "common.h"'
for n in $(seq 2000); do echo "FN int step_$n(int n) { return n + $n; }"; done
echo 'int main(void) { int sum = 0;'
for n in $(seq 2000); do echo "sum = step_$n(sum);"; done
echo 'return sum != 2001000; }'
