/* embed LIBRARY: loads Python late, and calls it from a thread that Python did not start. */
#include <dlfcn.h>
#include <pthread.h>

#include "common.h"

static void *python;

#define CALL(name, ...) ((long (*)())dlsym(python, name))(__VA_ARGS__)

FN void *visitor(void *unused)
{
	for (int visit = 0; visit < 2; visit++) {
		long state = CALL("PyGILState_Ensure");
		CALL("PyRun_SimpleString", "plugin()");
		CALL("PyGILState_Release", state);
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	python = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
	CALL("Py_Initialize");
	CALL("PyRun_SimpleString", "import os\ndef plugin(): os.access('mark', 0)");
	CALL("PyEval_SaveThread");
	pthread_create(&thread, 0, visitor, 0);
	return pthread_join(thread, 0);
}
