#include <stdio.h>

void pushes(int), loops(int);
int locks(int *, int), holds_data(void), runs_on(int), run_into(int), sometimes(int);

int main(void)
{
    int total = 30;
    pushes(1);
    loops(3);
    locks(&total, 4);
    printf("%d %x\n", total, holds_data());
    runs_on(4);
    sometimes(0);
    sometimes(6);
    return 0;
}
