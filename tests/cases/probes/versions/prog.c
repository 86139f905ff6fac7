int convert(int), convert_as_before(int);
__asm__(".symver convert_as_before, convert@OLD");

int main(void) { return convert_as_before(1) + convert(2) != 1007; }
