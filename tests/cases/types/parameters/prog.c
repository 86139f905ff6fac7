#include <complex.h>
#include <stdbool.h>
#include "common.h"

struct pair { int low, high; };
struct wide { long first; short second; };
struct mixed { double ratio; long count; };
struct floats { float x, y, z; };
struct big { long words[3]; char name[8]; };
struct bytes { unsigned char rgb[3]; };
enum level { BELOW = -2, ABOVE = 7 };

volatile long sink;
volatile double float_sink;

FN void widths(bool g, signed char a, unsigned char b, short c, unsigned short d, int e, unsigned f,
	       enum level h)
{
	sink = a + b + c + d + e + f + g + h;
}

FN void many(long a, long b, long c, long d, long e, long f, long g, long h, int i, short j, long k)
{
	sink = a + b + c + d + e + f + g + h + i + j + k;
}

FN double with_floats(double a, int b, float c, long d, long double e, double complex f, int g)
{
	return a + b + c + d + e + creal(f) + g;
}

FN void small_structs(struct pair p, struct wide w, struct mixed m, struct floats f, int last)
{
	float_sink = p.low + p.high + w.first + w.second + m.ratio + m.count + f.z + last;
}

FN void in_memory(int first, struct big b, struct bytes colour, int last)
{
	sink = first + b.words[2] + b.name[0] + colour.rgb[2] + last;
}

/* One register is left for the struct on x86-64, and the later integer takes it. */
FN void no_room(long a, long b, long c, long d, long e, struct wide w, long f, __int128 g, long h)
{
	sink = a + b + c + d + e + w.first + w.second + f + g + h;
}

FN struct big returns_big(int seed)
{
	return (struct big){ { seed, 2, 3 }, "big" };
}

FN struct pair returns_pair(int seed) { return (struct pair){ seed, -seed }; }
FN short returns_short(int seed) { return -seed; }
FN void variadic(int count, ...) { sink = count; }

int main(void)
{
	widths(true, -1, 255, -300, 65535, -70000, 4000000000u, BELOW);
	many(1, 2, 3, 4, 5, 6, 7, 8, -9, -10, 11);
	float_sink = with_floats(0.5, -1, 1.5f, 2, 2.5L, 3.5, 3);
	small_structs((struct pair){ 1, -2 }, (struct wide){ 3, -4 }, (struct mixed){ 0.5, 5 },
		      (struct floats){ 1, 2, 3 }, 6);
	in_memory(1, (struct big){ { 7, 8, 9 }, "plum" }, (struct bytes){ { 10, 20, 250 } }, 2);
	no_room(1, 2, 3, 4, 5, (struct wide){ 6, 7 }, 8, 9, 10);
	sink = returns_big(41).words[0] + returns_pair(42).high + returns_short(43);
	variadic(2, 30L, 40L);
	return 0;
}
