#include <fcntl.h>
#include <unistd.h>
#include "common.h"
FN void opening(void) { char path[] = "/dev/null"; close(open(path, O_RDONLY)); KEEP; }
FN void sleeping(void) { usleep(30000); KEEP; }
FN void reading(void) { char byte; read(open("/dev/zero", O_RDONLY), &byte, 1); KEEP; }
int main(void) { opening(); sleeping(); reading(); KEEP; }
