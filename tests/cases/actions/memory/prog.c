/* Hands look() addresses of several kinds, as its argument asks. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include "common.h"

#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

FN void look(const void *address, long size) { KEEP; }

static char *map(size_t size, int file)
{
	return mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
}

int main(int argc, char **argv)
{
	static char text[40000];
	const char *mode = argc > 1 ? argv[1] : "reused";

	if (!strcmp(mode, "reused")) {
		look(strcpy(text, "first"), 3);
		look(strcpy(text, "second"), 4);
		strcpy(text, "too late");
	} else if (!strcmp(mode, "numbers")) {
		look("\xfe\xff\xff\xff\xff\xff\xff\xff\0tail", 13);
	} else if (!strcmp(mode, "long")) {
		look(memset(text, 'x', 4096), 0);
		look(memset(text, 'x', 4097), 0);
		look(memset(text, 'x', 20000), 0);
	} else if (!strcmp(mode, "untouched")) {
		look(map(65536 * 2, open("pages.bin", O_RDONLY)) + 65536 - 4, 0);
	} else if (!strcmp(mode, "edge") || !strcmp(mode, "empty")) {
		char *page = map(2 * PAGE, -1);

		munmap(page + PAGE, PAGE);
		look(memcpy(page + PAGE - 4, mode[1] == 'd' ? "edge" : "\0end", 4), 4);
	} else if (!strcmp(mode, "list")) {
		look((const char *[]){ "ls", "-l", "/", 0 }, 3);
	}
}
