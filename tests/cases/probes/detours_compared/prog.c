/*
 * prog LIBRARY...: starts each function that LIBRARY.list has, a line of offset and size for each. It steps through
 * the function until a branch is taken, and abandons it, so that any function can be started with any arguments.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define TRAP_FLAG 0x100
#define LONGEST_INSTRUCTION 15
#define MOST_STEPS 40

static sigjmp_buf abandon;
static char handler_stack[1 << 16], playground[1 << 20];
static greg_t start, end, previous;
static int steps;

static void on_start(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;

	/* Each differs from the others, and in both halves. */
	for (int i = REG_R8; i <= REG_RSP; i++)
		registers[i] = (greg_t)playground + (1 << 19) + 0x4010 * i + (start & 0xff0);
	registers[REG_RSP] -= 8;
	registers[REG_RIP] = previous = start;
	registers[REG_EFL] |= TRAP_FLAG;
	steps = 0;
	if (!memcmp((void *)start, "\x0f\x05", 2))
		siglongjmp(abandon, 1);
}

static void on_step(int signal, siginfo_t *info, void *context)
{
	greg_t next = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	int is_straight = next > previous && next <= previous + LONGEST_INSTRUCTION && next < end;

	if (signal != SIGTRAP || !is_straight || ++steps > MOST_STEPS || ((char *)next)[1] == 0x05 && *(char *)next == 0x0f)
		siglongjmp(abandon, 1);
	previous = next;
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_flags = SA_SIGINFO | SA_ONSTACK, .sa_sigaction = on_step };
	int signals[] = { SIGTRAP, SIGSEGV, SIGBUS, SIGILL, SIGFPE };
	static struct link_map *maps[8];
	Lmid_t space = LM_ID_NEWLM;

	sigaltstack(&(stack_t){ .ss_sp = handler_stack, .ss_size = sizeof handler_stack }, 0);
	for (int i = 0; i < 5; i++)
		sigaction(signals[i], &action, 0);
	action.sa_sigaction = on_start;
	sigaction(SIGUSR1, &action, 0);
	/* Apart from this program's own C library, which the functions would damage. */
	for (int i = 1; i < argc; i++) {
		maps[i] = dlmopen(space, argv[i], RTLD_NOW);
		if (!maps[i] || dlinfo(maps[i], RTLD_DI_LMID, &space))
			return 1;
	}
	for (volatile int i = 1; i < argc; i++) {
		static long long offset, size;
		static FILE *list;
		char name[256];

		snprintf(name, sizeof name, "%s.list", argv[i]);
		list = fopen(name, "r");
		while (fscanf(list, "%llx %llx", &offset, &size) == 2) {
			start = maps[i]->l_addr + offset, end = start + size;
			if (!sigsetjmp(abandon, 1))
				raise(SIGUSR1);
		}
	}
	_exit(0);
}
