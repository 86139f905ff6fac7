#include "common.h"

namespace shop {
struct Till { static int opened; long total; } till = { 12 };
int Till::opened = 3;
namespace { volatile int secret = 4; }
}
int opened = 5;

FN void look() { __asm__ volatile("" : : "r"(shop::secret)); }

int main() { look(); }
