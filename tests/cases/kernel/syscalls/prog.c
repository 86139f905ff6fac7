#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    struct utsname name;
    char path[] = "no-such-file";

    if (argc == 1) {
        /* The upper half of an int's register is junk. */
        syscall(SYS_openat, 0x1234ffffff9cL, path, O_RDONLY, 0);
        syscall(SYS_splice, 71, 2L, 73, 4L, 5L, 6);
        for (int i = 0; i < 7; i++)
            uname(&name);
    } else if (argv[1][0] == 'c') {
        FILE *file = fopen("cold", "w");
        fputs("cold-name", file);
        fclose(file);
        chdir(mmap(0, 4096, PROT_READ, MAP_PRIVATE, open("cold", O_RDONLY), 0));
    } else {
#ifdef __x86_64__
        long number = 20; /* getpid, where the 64-bit table has writev */
        __asm__ volatile("int $0x80" : "+a"(number) : : "r8", "r9", "r10", "r11", "memory");
#endif
    }
}
