#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/openat2.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void files(void)
{
	/* The kernel is the first to touch the page with this name. */
	const char *untouched = mmap(0, 4096, PROT_READ, MAP_PRIVATE, open("name.bin", O_RDONLY), 0);
	struct open_how how = { .flags = O_RDONLY | O_DIRECTORY };
	struct statx extended;
	struct stat status;

	open(untouched, O_RDONLY | O_CLOEXEC);
	creat("new\nfile", 0600);
	syscall(SYS_openat2, AT_FDCWD, ".", &how, sizeof(how));
	stat("name.bin", &status);
	lstat("missing", &status);
	fstat(0, &status);
	statx(AT_FDCWD, ".", 0, STATX_SIZE, &extended);
}

static void signals(void)
{
	signal(SIGUSR1, SIG_IGN);
	signal(SIGUSR2, SIG_IGN);
	kill(getpid(), SIGUSR1);
	syscall(SYS_tgkill, getpid(), gettid(), SIGUSR2);
	kill(getpid(), 200);
	syscall(SYS_pidfd_send_signal, syscall(SYS_pidfd_open, getpid(), 0), SIGUSR1, 0, 0);
}

static void programs(void)
{
	if (fork() == 0) {
		execl("./nowhere", "nowhere", NULL);
		execl("./prog", "renamed", "idle", "two words", "", "it's", NULL);
	}
	wait(NULL);
}

static void counted(void)
{
	for (int i = 0; i < 700; i++)
		syscall(SYS_getppid);
	for (int i = 0; i < 30; i++)
		close(-1);
	syscall(SYS_nanosleep, &(struct timespec){ 0, 1000000 }, NULL);
}

int main(int argc, char **argv)
{
	if (!strcmp(argv[1], "files"))
		files();
	else if (!strcmp(argv[1], "signals"))
		signals();
	else if (!strcmp(argv[1], "programs"))
		programs();
	else if (!strcmp(argv[1], "counted"))
		counted();
	return 0;
}
