/* A JVM that describes none of its structs, and whose generated code keeps a frame pointer. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common.h"

void *gHotSpotVMStructs = &gHotSpotVMStructs;

int main(void)
{
#ifdef __x86_64__
	static const unsigned char code[] = { 0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3 };
#else
	static const unsigned code[] = { 0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0 };
#endif
	char *cache = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	memcpy(cache, code, sizeof(code));
	__builtin___clear_cache(cache, cache + sizeof(code));
	for (int call = 0; call < 2; call++)
		((void (*)(void *))cache)(getppid);
	return usleep(300000);
}
