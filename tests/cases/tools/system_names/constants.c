/* Prints what the C headers say, as Lua assertions about the libraries. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define SAME(library, name) printf("assert(require('" #library "')." #name " == %ld, '" #name "')\n", (long)name)
#define CALL(name) printf("assert(require('syscalls').name(%d) == '" #name "', '" #name "')\n", SYS_##name)

int main(void)
{
	SAME(errno, EPERM), SAME(errno, EWOULDBLOCK), SAME(errno, ENOMSG), SAME(errno, EBFONT), SAME(errno, EHWPOISON);
	SAME(signals, SIGHUP), SAME(signals, SIGCHLD), SAME(signals, SIGSYS);
	SAME(flags, O_RDWR), SAME(flags, O_CREAT), SAME(flags, O_EXCL), SAME(flags, O_NOCTTY), SAME(flags, O_TRUNC);
	SAME(flags, O_APPEND), SAME(flags, O_NONBLOCK), SAME(flags, O_DSYNC), SAME(flags, O_ASYNC), SAME(flags, O_DIRECT);
	SAME(flags, O_DIRECTORY), SAME(flags, O_NOFOLLOW), SAME(flags, O_NOATIME), SAME(flags, O_CLOEXEC);
	SAME(flags, O_SYNC), SAME(flags, O_PATH), SAME(flags, O_TMPFILE), SAME(flags, PROT_GROWSDOWN);
	SAME(flags, MAP_SHARED_VALIDATE), SAME(flags, MAP_ANONYMOUS), SAME(flags, MAP_NORESERVE), SAME(flags, MAP_STACK);
	SAME(flags, MAP_FIXED_NOREPLACE), SAME(flags, CLONE_THREAD), SAME(flags, CLONE_NEWPID), SAME(flags, CLONE_IO);
	CALL(read), CALL(openat), CALL(newfstatat), CALL(wait4), CALL(rseq), CALL(clone3), CALL(futex_waitv);
	puts("print('same')");
	return 0;
}
