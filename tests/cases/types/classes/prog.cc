#include "common.h"

volatile long sink;

namespace shop {

struct Base {
	int id;
	static int instances;
};
int Base::instances;

struct Item : Base {
	long price;
	long total(int quantity) const;
};

/* Small enough for registers, but its destructor makes it travel by address. */
struct Owner {
	long handle;
	~Owner() { sink = handle; }
};

struct Wrapper {
	Owner owner;
};

struct Empty {};

FN long Item::total(int quantity) const { return price * quantity; }
FN void by_value(Wrapper wrapper, Item item, int last) { sink = wrapper.owner.handle + item.price + last; }
FN void by_reference(const Item &item, Empty, int last) { sink = item.id + last; }
FN Owner make(long handle) { return Owner{ handle }; }

template <typename... Rest> FN void packed(int first, Rest... rest) { sink = (first + ... + rest); }

struct Built {
	FN Built(int size) : size(size) {}
	int size;
};

} // namespace shop

int main()
{
	shop::Item item{ { 3 }, 20 };

	sink = item.total(2);
	shop::by_value({ { 77 } }, item, -5);
	shop::by_reference(item, {}, 6);
	shop::make(88);
	shop::packed(1, short(-2), 3L);
	sink = shop::Built(9).size;
}
