/* The kernel probes neither a locked instruction nor an exclusive load. */
#if defined(__x86_64__)
#define AWKWARD "lock incl (%rdi)"
#else
#define AWKWARD "ldxr w1, [x0]"
#endif

#define FUNCTION(name, code) \
    __asm__(".globl " #name "\n.type " #name ", %function\n" #name ": " code "\nret\n.size " #name ", .-" #name); \
    void name(int *)

FUNCTION(step_plain, "nop");
FUNCTION(step_awkward, AWKWARD);

int main(void)
{
    int word = 0;

    step_plain(&word);
    step_awkward(&word);
}
