#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include "common.h"

struct { char name[8]; int level; short limits[2]; unsigned flag : 1; int *next; } settings = { "", 3 };
struct __attribute__((packed, aligned(8))) { char tag; int odd; } packed;
volatile long counter;
volatile int is_seen;
__thread int mine;
extern int shared;

FN void set_level(int level) { settings.level = level; }

FN void rename_to(const char *name)
{
	for (volatile char *to = settings.name; *name;)
		*to++ = *name++;
}

FN void *add(void *times)
{
	for (long i = 0; i < (long)times; i++)
		__sync_fetch_and_add(&counter, 1);
	return 0;
}

FN void made(int *cell) { __asm__ volatile("" : : "r"(cell)); }

__attribute__((constructor)) static void early(void) { *(volatile short *)&settings.limits[1] = -2; }

static void write_from_everywhere(char *program)
{
	pthread_t threads[3];

	if (!fork()) {
		add((void *)100);
		execl("/bin/true", program, (char *)0);
	}
	wait(0);
	for (int i = 0; i < 3; i++)
		pthread_create(&threads[i], 0, add, (void *)300);
	for (int i = 0; i < 3; i++)
		pthread_join(threads[i], 0);
}

int main(int count, char **words)
{
	int ends[2];

	/* Goes on until the tracer has seen enough, and ends it. */
	if (count > 1) {
		int *cell = malloc(sizeof(*cell));

		for (made(cell);; usleep(1000)) {
			*(volatile int *)cell = -5;
			set_level(6);
		}
	}
	set_level(-4);
	rename_to("nine long");
	if (pipe(ends) || write(ends[1], "\7", 1) != 1 || read(ends[0], settings.limits, 1) != 1)
		return 1;
	shared = 2;
	write_from_everywhere(words[0]);
	return is_seen + is_seen + mine;
}
