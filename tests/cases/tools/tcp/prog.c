/* Talks to a server of its own on loopback, and prints that server's port. */
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static char buffer[1000];

static void check(int is_well)
{
	if (!is_well) {
		perror("prog");
		exit(1);
	}
}

int main(int argc, char **argv)
{
	struct sockaddr_in v4 = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr_in6 v6 = { AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int is_v6 = argc > 1 && !strcmp(argv[1], "6");
	struct sockaddr *address = is_v6 ? (void *)&v6 : (void *)&v4;
	socklen_t length = is_v6 ? sizeof(v6) : sizeof(v4);
	int server = socket(address->sa_family, SOCK_STREAM, 0), client;

	check(!bind(server, address, length) && !getsockname(server, address, &length));
	printf("%d\n", ntohs(is_v6 ? v6.sin6_port : v4.sin_port));
	fflush(stdout);
	/* The port is ours, but nothing listens yet. */
	check(connect(socket(address->sa_family, SOCK_STREAM, 0), address, length) < 0);
	check(!listen(server, 1));
	if (fork() == 0) {
		prctl(PR_SET_NAME, "server");
		client = accept(server, NULL, NULL);
		check(recv(client, buffer, 300, MSG_WAITALL) == 300 && write(client, buffer, 1000) == 1000);
		check(read(client, buffer, 1) == 0);
		return close(client);
	}
	client = socket(address->sa_family, SOCK_STREAM, 0);
	check(!connect(client, address, length) && write(client, buffer, 300) == 300);
	check(recv(client, buffer, 1000, MSG_WAITALL) == 1000 && !close(client));
	wait(NULL);
	return 0;
}
