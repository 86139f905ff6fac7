/* Opens one file of each kind, and passes each to named() with what /proc calls it. */
#define _GNU_SOURCE
#include "common.h"
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MUST(call) ({ int result = (call); if (result < 0) err(1, #call); result; })

static char name[2 * PATH_MAX];
static int descriptors;

FN void named(int fd, const char *expected) { KEEP; }
FN void odd(int fd, const char *what) { KEEP; }

static const char *proc_name(int fd)
{
	char number[16];

	sprintf(number, "%d", fd);
	name[MUST(readlinkat(descriptors, number, name, sizeof(name)))] = 0;
	return name;
}

static int check(int fd)
{
	named(fd, proc_name(MUST(fd)));
	return fd;
}

static int create(const char *file) { return MUST(open(file, O_CREAT | O_RDWR, 0600)); }
static void enter(const char *folder) { MUST(mkdir(folder, 0700)), MUST(chdir(folder)); }

static void pseudo_files(void)
{
	int ends[2];

	MUST(pipe(ends));
	check(ends[0]);
	check(socket(AF_UNIX, SOCK_STREAM, 0));
	check(eventfd(0, 0));
	check(epoll_create1(0));
	check(memfd_create("in memory", 0));
	check(syscall(SYS_pidfd_open, getpid(), 0));
	check(open("/proc/self/ns/net", O_RDONLY));
}

static void ordinary_files(void)
{
	int fd = check(create("new\nline \xff"));

	check(open("/", O_RDONLY));
	check(open("/dev/null", O_RDONLY));
	check(open("/proc/self/status", O_PATH));
	MUST(rename("new\nline \xff", "a name that is too long to lie within the dentry itself"));
	check(fd);
	MUST(unlink("a name that is too long to lie within the dentry itself"));
	check(fd);
	check(open(".", O_TMPFILE | O_RDWR, 0600));
	check(dup2(fd, 900));
}

static void mounts(void)
{
	int fd;

	MUST(mkdir("real", 0700)), MUST(mkdir("real/inner", 0700)), MUST(mkdir("bound", 0700));
	MUST(mount("real/inner", "bound", 0, MS_BIND, 0));
	check(open("bound", O_RDONLY));
	check(create("bound/file"));
	MUST(mount("/proc/self/ns/net", "bound/file", 0, MS_BIND, 0));
	check(open("bound/file", O_RDONLY));

	MUST(mkdir("bound/leaving", 0700));
	fd = create("bound/leaving/file");
	MUST(rename("real/inner/leaving", "real/left"));
	odd(fd, "moved out");

	MUST(mount("none", "bound", "tmpfs", 0, 0));
	fd = check(create("bound/on top"));
	MUST(umount2("bound", MNT_DETACH));
	check(fd);
}

/* As deep and as long as /proc can name, and then one byte longer. */
static void long_paths(void)
{
	int top = MUST(open(".", O_RDONLY)), length = strlen(proc_name(top));

	for (; length < PATH_MAX - 4; length += 2)
		enter("d");
	check(create(length % 2 ? "f" : "ff"));
	odd(create(length % 2 ? "ff" : "fff"), "too long");
	MUST(fchdir(top));
}

int main(void)
{
	int fd;

	descriptors = MUST(open("/proc/self/fd", O_RDONLY));
	MUST(unshare(CLONE_NEWNS));
	MUST(mount(0, "/", 0, MS_REC | MS_PRIVATE, 0));
	mkdir("private", 0700);
	MUST(mount("none", "private", "tmpfs", 0, 0));
	MUST(chdir("private"));
	pseudo_files();
	ordinary_files();
	mounts();
	long_paths();
	odd(-1, "negative"), odd(800, "closed"), odd(1 << 30, "beyond the table");

	/* The name stays the one that a process outside sees. */
	proc_name(fd = create("real/jailed"));
	MUST(chroot("real"));
	named(fd, name);
	return 0;
}
