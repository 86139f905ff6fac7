/* Moves known amounts through files and sockets, has children end in known ways, and uses capabilities. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ({ long result = (call); if (result < 0) err(1, #call); result; })

static char data[4096];

static int child(const char *name)
{
	if (MUST(fork()))
		return wait(0), 0;
	return prctl(PR_SET_NAME, name), 1;
}

static int files(void)
{
	int first = MUST(open("first.data", O_CREAT | O_RDWR, 0600));
	int second = MUST(open("second.data", O_CREAT | O_RDWR, 0600));
	struct iovec halves[] = { { data, 100 }, { data, 100 } };

	for (int i = 0; i < 5; i++)
		MUST(write(first, data, 1000));
	MUST(preadv(first, halves, 2, 0));
	MUST(copy_file_range(first, &(off64_t){ 0 }, second, 0, 300, 0));
	MUST(fsync(second));
	return first;
}

static void slow_pipe(void)
{
	int fifo;

	MUST(mkfifo("slow.fifo", 0600));
	fifo = MUST(open("slow.fifo", O_RDWR));
	if (!MUST(fork())) {
		usleep(500000);
		_exit(write(fifo, data, 7) != 7);
	}
	MUST(read(fifo, data, 100));
	wait(0);
}

static void sockets(int file)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), server, ends[2];

	MUST(bind(listener, (void *)&address, sizeof(address)));
	MUST(listen(listener, 1));
	MUST(getsockname(listener, (void *)&address, &(socklen_t){ sizeof(address) }));
	MUST(connect(client, (void *)&address, sizeof(address)));
	server = MUST(accept(listener, 0, 0));
	MUST(write(client, data, 2000));
	MUST(sendfile(client, file, &(off_t){ 0 }, 500));
	MUST(recv(server, data, 10, MSG_PEEK));
	MUST(recv(server, data, 2500, MSG_WAITALL));
	MUST(send(server, data, 40, 0));
	MUST(pipe(ends));
	MUST(splice(client, 0, ends[1], 0, 40, 0));
}

static void *wait_for_ever(void *unused) { return pause(), unused; }
static void *exit_later(void *unused) { return usleep(10000), _exit(5), unused; }

static void endings(void)
{
	pthread_t thread;

	if (child("threads")) {
		for (int i = 0; i < 8; i++)
			pthread_create(&thread, 0, wait_for_ever, 0);
		_exit(3);
	}
	if (child("leaderless")) {
		pthread_create(&thread, 0, exit_later, 0);
		syscall(SYS_exit, 0);
	}
	if (child("killed"))
		raise(SIGTERM);
	if (child("jailer")) {
		MUST(chroot("."));
		MUST(setuid(65534));
		_exit(chroot("/") != -1 || chroot("/") != -1);
	}
}

int main(void)
{
	sockets(files());
	slow_pipe();
	endings();
	return 0;
}
