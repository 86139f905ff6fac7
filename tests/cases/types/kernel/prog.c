#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include "common.h"

volatile long sink;

FN void announce(long inode, int fd) { sink = inode + fd; }

int main(void)
{
	int fd = open("pear.txt", O_RDONLY);
	struct stat status;
	char bytes[123];

	if (fstat(fd, &status))
		return 1;
	announce(status.st_ino, fd);
	return read(fd, bytes, sizeof(bytes)) != 5;
}
