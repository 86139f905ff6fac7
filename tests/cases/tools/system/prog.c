/*
 * Loses packets, runs out of memory, writes to a disk, is woken and crowds a CPU, once tracing has begun.
 * With no arguments it only loses packets. It prints the kernel's own counts for each connection.
 */
#define _GNU_SOURCE
#include "common.h"
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ({ long result = (call); if (result < 0) err(1, #call); result; })

static _Alignas(4096) char data[8192];

static int dial(int family, int port)
{
	struct sockaddr_in four = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_in6 six = { AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT };
	int client = MUST(socket(family, SOCK_STREAM, 0));

	connect(client, family == AF_INET ? (void *)&four : (void *)&six, family == AF_INET ? sizeof(four) : sizeof(six));
	return client;
}

/* One socket for both families, so its IPv4 peers have mapped addresses. */
static int listen_at(int port)
{
	struct sockaddr_in6 address = { AF_INET6, htons(port) };
	int listener = MUST(socket(AF_INET6, SOCK_STREAM, 0));

	MUST(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)));
	MUST(bind(listener, (void *)&address, sizeof(address)));
	MUST(listen(listener, 2));
	return listener;
}

static int retransmissions(int client)
{
	struct tcp_info info;

	MUST(getsockopt(client, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }));
	return info.tcpi_total_retrans;
}

/* The server drops one segment until it has been sent again. */
static void lose_packets(int client, int server)
{
	struct sock_fprog nothing = { 1, &(struct sock_filter)BPF_STMT(BPF_RET, 0) };
	unsigned memory[SK_MEMINFO_VARS];

	MUST(setsockopt(server, SOL_SOCKET, SO_ATTACH_FILTER, &nothing, sizeof(nothing)));
	MUST(write(client, data, 10));
	while (!retransmissions(client))
		usleep(20000);
	MUST(setsockopt(server, SOL_SOCKET, SO_DETACH_FILTER, &(int){ 0 }, sizeof(int)));
	MUST(read(server, data, 10));
	/* The acknowledgement goes with this, so nothing is sent once more. */
	MUST(write(server, data, 1)), MUST(read(client, data, 1));
	MUST(getsockopt(server, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof(memory) }));
	printf("%d %d ", retransmissions(client), memory[SK_MEMINFO_DROPS]);
}

static int child(const char *name)
{
	int pid = MUST(fork());

	if (!pid)
		prctl(PR_SET_NAME, name);
	return pid;
}

static void exhaust_memory(const char *cgroup)
{
	if (!child("hog")) {
		MUST(write(MUST(open(cgroup, O_WRONLY)), "0", 1));
		for (;;)
			*(volatile char *)malloc(4096) = 1;
	}
	wait(0);
}

FN void write_block(int disk) { MUST(write(disk, data, sizeof(data))); KEEP; }
FN void await_baton(int pipe) { MUST(read(pipe, data, 1)); KEEP; }
FN void pass_baton(int pipe) { MUST(write(pipe, data, 1)); KEEP; }
FN void doze(void) { usleep(100000); KEEP; }

static int is_parent_asleep(void)
{
	char name[32], state = 0;
	FILE *file;

	sprintf(name, "/proc/%d/stat", getppid());
	file = fopen(name, "r");
	MUST(fscanf(file, "%*d %*s %c", &state));
	fclose(file);
	return state == 'S';
}

static void relay(void)
{
	int ends[2];

	MUST(pipe(ends));
	if (!child("runner")) {
		do
			doze();
		while (!is_parent_asleep());
		pass_baton(ends[1]);
		_exit(0);
	}
	await_baton(ends[0]);
	wait(0);
}

static void run_on(int cpu) { MUST(sched_setaffinity(0, sizeof(long), (void *)&(long){ 1 << cpu })); }

static void crowd(void)
{
	int spinners[4];

	for (int i = 0; i < 4; i++)
		if (!(spinners[i] = child("spinner")))
			for (run_on(1);;);
	sleep(2);
	for (int i = 0; i < 4; i++)
		kill(spinners[i], SIGKILL), wait(0);
}

int main(int count, char **arguments)
{
	int port = count > 1 ? 7000 : 7100, listener = listen_at(port);
	int old_client = dial(AF_INET6, port), old_server = MUST(accept(listener, 0, 0)), client, disk;

	run_on(0);
	MUST(creat(count > 1 ? "ready" : "outsider ready", 0600));
	while (access("tracing", F_OK))
		usleep(50000);
	dial(AF_INET, port + 1);
	lose_packets(old_client, old_server);
	client = dial(AF_INET, port);
	lose_packets(client, MUST(accept(listener, 0, 0)));
	puts("");
	if (count == 1)
		return 0;
	MUST(chroot("/"));
	exhaust_memory(arguments[1]);
	disk = MUST(open(arguments[2], O_WRONLY | O_DIRECT));
	for (int i = 0; i < 3; i++)
		write_block(disk);
	relay();
	crowd();
	return 0;
}
