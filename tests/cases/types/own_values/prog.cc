#include <span>
#include <string>
#include <string_view>
#include <vector>
#include "common.h"
#define USE(value) __asm__ __volatile__("" : : "r"(value) : "memory")

struct Order { std::string owner; std::vector<short> sizes; };
struct Item { int id; char tag; long price; };

FN void texts(const std::string &brief, const std::string &lengthy, std::string_view part) {
    USE(&brief); USE(&lengthy); USE(part.data()); USE(part.size());
}
FN void lists(const std::vector<Item> &items, std::span<const int> some, std::span<const int, 2> two,
              const std::vector<std::string> &names) {
    USE(&items); USE(some.data()); USE(some.size()); USE(two.data()); USE(&names);
}
FN void nested(const Order &order, const std::string *several) { USE(&order); USE(several); }
FN void damaged(std::string_view endless) { USE(endless.data()); USE(endless.size()); }

int main() {
    static char zeros[8192];
    static const int numbers[] = { 7, -8, 9 };
    texts("pear", "a text that is too long for any small buffer", std::string_view("plums").substr(1, 3));
    std::vector<std::string> names = { "ann", "bø\n" };
    lists({ { 1, 'a', 10 }, { 2, 'b', -20 } }, numbers, std::span(numbers).first<2>(), names);
    nested({ "kim", { 4, 5 } }, names.data());
    damaged({ zeros, 1UL << 50 });
}
