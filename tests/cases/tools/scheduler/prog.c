#include <sys/prctl.h>
#include <unistd.h>

int main(void)
{
	prctl(PR_SET_NAME, "napper");
	for (int i = 0; i < 200; i++)
		usleep(5000);
	return 0;
}
