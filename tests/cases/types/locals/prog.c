#include "common.h"
#define USE(value) __asm__ __volatile__("" : : "r"(value) : "memory")
struct point { int x, y; };
volatile int seed = 4;

FN void use(long value) { USE(value); }

FN int walk(int count, const char *label) {
    int total = seed; /* line 9 */
    for (int i = 0; i < count; i++) {
        int square = i * i + seed; __asm__ __volatile__("" : "+r"(square) : : "memory"); use(0);
        use(square); /* line 12 */
        total += square;
    }
    struct point corner = { total, -count };
    char word[8] = "edge";
    use((long)&corner + (long)word);
    use(total); /* line 18 */
    return total + label[0];
}

int main(void) { return walk(seed - 1, "walk") == 0; }
