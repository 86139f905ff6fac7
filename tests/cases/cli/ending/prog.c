/* prog N [wait]: ticks N times, makes the file `ready`, and may then wait for SIGTERM. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
#include "common.h"

FN void tick(long i) { __asm__ volatile("" : : "r"(i)); }

static void note_termination(int signal)
{
	creat("terminated", 0644);
	_exit(signal);
}

int main(int argc, char **argv)
{
	signal(SIGTERM, note_termination);
	for (long i = 0; i < atol(argv[1]); i++)
		tick(i);
	creat("ready", 0644);
	while (argc > 2)
		pause();
}
