int shared = 1;
int untouched = 2;
static volatile int hidden = NUMBER;
__thread int per_thread = 3;

int bump(void) { return ++shared + hidden + ++per_thread; }
