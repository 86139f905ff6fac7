// Three quarters of the time go to heavy() and one quarter to light().
#define OPAQUE __attribute__((noipa))

static volatile unsigned long sink;

OPAQUE static void spin(unsigned long rounds) {
    while (rounds--)
        sink++;
}

OPAQUE static void heavy(void) {
    spin(3 * 20000);
    sink++;
}

OPAQUE static void light(void) {
    spin(20000);
    sink++;
}

OPAQUE static void step(void) {
    heavy();
    light();
    sink++;
}

void kernel_main(void) {
    for (;;)
        step();
}
