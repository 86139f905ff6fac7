#include <dlfcn.h>
#include <unistd.h>

/* Calls into a plug-in at once; if it is named by an argument, again until a file appears. */
int main(int argc, char **argv)
{
    int (*which)(int) = dlsym(dlopen(argc > 1 ? argv[1] : "./plugins/libextra.so", RTLD_NOW), "which");
    which(0);
    for (int i = 0; argc > 2 && i < 2000 && access(argv[2], F_OK); i++) {
        usleep(10000);
        which(1);
    }
    return 0;
}
