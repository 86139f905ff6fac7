#include <unistd.h>

struct { int level; char name[8]; struct { short x, y; } corner; } settings = { 3, "first", { 1, -2 } };
const char *volatile current_query;
__thread int mine;

int main(void)
{
	current_query = "select 1";
	return pause() + mine;
}
