/* Variables of many shapes, whose values do not depend on where anything lies in memory. */
#include <stdint.h>
#include "common.h"

struct pair { int low; long high; };
struct flags { unsigned ready : 1; int level : 5; short codes[3]; };
enum mode { SLOW = -1, FAST = 7 };

long balance = -40;
struct pair extent = { 3, 1L << 40 };
static unsigned char history[4] = { 250, 251, 252, 253 };
volatile int seed = 5;
__thread int depth = 2;

FN long sink(long value) { balance += value & 7; return value ^ seed; }
FN void fill(struct flags *flags, int by) { flags->level = -by; flags->codes[1] = by * 1000; }

static inline int clamp(int value, int most) {
    int excess = value - most;
    if (excess > 0) {
        int halved = excess / 2;
        sink(halved);
        return most;
    }
    return value;
}

FN long widths(int8_t tiny, uint16_t small, int middle, uint64_t large, enum mode mode, _Bool is_on, long seventh) {
    int8_t negated = -tiny;
    uint32_t wrapped = middle * 3u;
    long total = sink(negated) + small;
    total += sink(wrapped);
    total += sink(large >> 3);
    if (is_on)
        total += sink(mode);
    total += sink(seventh);
    return total + negated + tiny;
}

FN long scopes(int count) {
    static int calls = 10;
    long value = count * 2;
    const int step = 3;
    calls++;
    for (int i = 0; i < count; i++) {
        long before = value;
        sink(before);
        {
            int value = i * step - 4;
            sink(value);
            history[i & 3] += value;
        }
        value += clamp(i * 9, 10);
        depth += sink(value) & 1;
    }
    return value + calls;
}

FN long records(struct pair given, double weight) {
    struct pair split = { given.low + seed, given.high - seed };
    struct flags flags = { 1, 2, { 3, 4, 5 } };
    int squares[4] = { 0, 1, 4, 9 };
    double scaled = weight * seed;
    sink(split.low);
    fill(&flags, split.low);
    split.high += sink(flags.level);
    squares[seed & 3] = sink(split.high);
    extent.low += squares[given.low & 3];
    sink(scaled);
    return split.high + flags.codes[1];
}

FN long branches(long choice) {
    long result = seed;
    switch (choice) {
    case 0: {
        long doubled = sink(result) * 2;
        result = sink(doubled) + doubled;
        break;
    }
    case 1:
        result = branches(choice - 1);
        result -= sink(choice);
        break;
    default:
        while (choice > 1) {
            long half = choice / 2;
            choice = sink(half) & half;
            result += half;
        }
    }
    return result;
}

int main(void) {
    long all = widths(-seed, 65000 + seed, -70000 * seed, ~0ULL - seed, seed ? SLOW : FAST, seed, -seed);
    all += scopes(seed - 2);
    struct pair pair = { seed, -9 * seed };
    all += records(pair, 1.5);
    all += branches(seed - 4);
    all += branches(seed * 9);
    return sink(all) == 12345;
}
