#include "common.h"
void with_frame_pointer(void *value);
FN void target(void) { KEEP; }
FN void innocent(void) { KEEP; }
int main(void) {
    void *loop[2] = { loop, (char *)innocent + 1 }, *plausible[2] = { 0, (char *)innocent + 1 };
    void *values[] = { 0, (void *)0x2121212121212121, (void *)0x10000, loop, plausible };
    for (volatile int i = 0; i < 5; i++) with_frame_pointer(values[i]);
}
