#include <string>

extern "C" __attribute__((noipa)) void target() { asm volatile(""); }

namespace shop {
template <typename T> struct Cart {
    __attribute__((noipa)) std::string total(T) const {
        auto add = [](int) __attribute__((noipa)) { target(); asm volatile(""); };
        add(1);
        return "sum";
    }
};
}

int main() { return shop::Cart<int>().total(1).empty(); }
