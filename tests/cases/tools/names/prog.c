/* Looks up numeric addresses only, so that no query leaves the process. */
#include <netdb.h>
#include <stddef.h>

int main(void)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST }, *found;

	getaddrinfo("127.0.0.1", NULL, &hints, &found);
	getaddrinfo("not a\nnumber", NULL, &hints, &found);
	gethostbyname("127.0.0.2");
}
