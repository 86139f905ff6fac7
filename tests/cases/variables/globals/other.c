static volatile int twin = 2;

int other(void) { return twin; }
