/* As much of a Python from the future as tells what it is. */
#include <unistd.h>

#include "common.h"

const unsigned long Py_Version = 0x036300f0;
long _PyRuntime[64] = { 1 };

FN int _PyEval_EvalFrameDefault(void)
{
	return getppid() + getppid();
}

int main(void)
{
	return !_PyEval_EvalFrameDefault();
}
