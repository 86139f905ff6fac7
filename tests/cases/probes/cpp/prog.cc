#include <string>
#include "common.h"

volatile int sink;

namespace shop {
FN void price(int n) { sink = n; }
FN void price(const char *text) { price(text[0] - '0'); }
template <typename T> FN T twice(T n) { return n + n; }
FN std::string label(int n) { return std::string(n, 'x'); }

struct Basket {
    int items;
    FN explicit Basket(int n) : items(n) {}
    FN virtual ~Basket() { sink = items; }
    FN int operator*(int n) const { return items * n; }
    FN int operator*=(int n) { return items *= n; }
    int size() const { return sink = items; }
};
} // namespace shop

namespace {
FN void hidden(int n) { sink = n; }
} // namespace

int main()
{
    shop::price("7");
    sink = shop::twice(3) + shop::twice(4L) + shop::label(5).size();
    shop::Basket *volatile basket = new shop::Basket(6);
    sink = *basket * 2;
    *basket *= 3;
    hidden(basket->size());
    delete basket;
}
