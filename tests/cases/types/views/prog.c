#include <stddef.h>
#include "common.h"

enum colour { RED, GREEN = 5, BLUE };
enum { ANONYMOUS_LIMIT = -9 };
typedef struct { short x, y; } point;
struct hidden;

struct node {
	int value;
	struct node *next;
	char name[8];
	const char *label;
	point corners[2];
	int grid[2][3];
	enum colour colour;
	unsigned ready : 1, mode : 3;
	int delta : 5;
	unsigned long long wide : 40;
	union {
		unsigned whole;
		struct { unsigned short low, high; };
	};
	double ratio;
	struct hidden *hidden;
	struct node *wild;
};

struct __attribute__((packed)) tight {
	char tag;
	unsigned long long skip : 3, straddles : 58;
	int after;
};

volatile long sink;

FN void visit(struct node *node, char **words, int index, struct tight *tight)
{
	sink = node->value + words[0][0] + index + tight->after;
}

FN void opaque(void *data) { sink = data != 0; }
FN void other(int unrelated, struct node *node) { sink = unrelated + node->value; }

int main(void)
{
	struct node tail = { .value = 2, .name = "tail" };
	struct node head = {
		1, &tail, "12345678", "first", { { 1, 2 }, { 3, -4 } }, { { 1, 2, 3 }, { 4, 5, 6 } },
		GREEN, 1, 6, -7, 1ull << 39, { 0x20001 }, 0.25, (struct hidden *)&tail, (struct node *)8,
	};
	struct tight tight = { 't', 5, (1ull << 57) + 1, -11 };
	char *words[] = { "zero", "one", NULL };

	visit(&head, words, 1, &tight);
	opaque(&tail);
	other(ANONYMOUS_LIMIT, &tail);
	return 0;
}
