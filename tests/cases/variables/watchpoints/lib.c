int shared;

__attribute__((constructor)) static void early(void) { shared = 1; }
