package main

/*
#include <pthread.h>
void callback(void);
__attribute__((noipa)) void mark(int place) {}
// C is free to use the register in which Go keeps its goroutine.
void mark_without_register(int place) {
#ifdef __x86_64__
	__asm__ volatile("xor %%r14d, %%r14d" ::: "r14");
#else
	__asm__ volatile("mov x28, xzr" ::: "x28");
#endif
	mark(place);
	__asm__ volatile("");
}
static void *run(void *unused) { mark_without_register(2); callback(); mark_without_register(4); return 0; }
static void in_a_new_thread(void) { pthread_t t; pthread_create(&t, 0, run, 0); pthread_join(t, 0); }
*/
import "C"

func main() {
	C.mark_without_register(1)
	C.in_a_new_thread()
}
