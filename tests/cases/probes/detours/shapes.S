#define BEGIN(name) .globl name; .type name, @function; .p2align 4; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
#define LONG_NOP .byte 0x66, 0x2e, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0
.text

/* Moves both arguments and the stack pointer, in ways that can be undone. */
BEGIN(shuffles)
	sub $40, %rsp
	.cfi_adjust_cfa_offset 40
	lea 5(%rdi), %rdx
	mov %rsi, %rdi
	add %rdx, %rdi
	mov %rdi, 8(%rsp)
	jmp 1f
1:	mov %rdi, %rax
	add $40, %rsp
	.cfi_adjust_cfa_offset -40
	ret
END(shuffles)

/* Destroys its second argument before the first jump. */
BEGIN(forgets)
	xor %esi, %esi
	jmp 1f
1:	mov %rdi, %rax
	ret
END(forgets)

BEGIN(near_host)
	mov %rdi, %rax
.Lnear:	test %rax, %rax
	jz 1f
1:	ret
END(near_host)

BEGIN(near_guest)
	xor %eax, %eax
	jmp .Lnear
END(near_guest)

BEGIN(far_host)
	mov %rdi, %rax
.Lfar:	test %rax, %rax
	jz 1f
1:	ret
END(far_host)

.skip 1024, 0xcc
BEGIN(far_guest)
	xor %eax, %eax
	jmp .Lfar
END(far_guest)

BEGIN(reads)
	mov (%rdi), %rax
	jmp 1f
1:	ret
END(reads)

BEGIN(overwrites)
	movq $0, state(%rip)
	jmp 1f
1:	ret
END(overwrites)

/* Its seventh argument. */
BEGIN(overwrites_argument)
	movq $0, 8(%rsp)
	jmp 1f
1:	ret
END(overwrites_argument)

BEGIN(long_nop)
	LONG_NOP
	lea 1(%rdi), %rax
	ret
END(long_nop)

/* Three functions that double their argument, each with two returns. */
#define DOUBLER(name) BEGIN(name); push %rbx; lea (%rdi,%rdi), %rax; test $1, %edi; pop %rbx; \
	jz 1f; ret; 1: ret; END(name)
DOUBLER(only_called)
DOUBLER(in_a_table)
DOUBLER(pointed_at)

#define ADD_RESULT_OF(...) mov %r12, %rdi; call __VA_ARGS__; add %rax, %rbx; jmp 1f; 1:
BEGIN(caller)
	push %rbx
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset %rbx, 0
	push %r12
	.cfi_adjust_cfa_offset 8
	.cfi_rel_offset %r12, 0
	push %r12
	.cfi_adjust_cfa_offset 8
	mov %rdi, %r12
	mov $100, %ebx
	mov %r12, %rdi
	call only_called
.globl after_call
after_call:
	add %rax, %rbx
	jmp 1f
1:	ADD_RESULT_OF(only_called)
	ADD_RESULT_OF(in_a_table)
	ADD_RESULT_OF(*table(%rip))
	ADD_RESULT_OF(pointed_at)
	lea pointed_at(%rip), %rax
	ADD_RESULT_OF(*%rax)
	mov %rbx, %rax
	pop %r12
	.cfi_adjust_cfa_offset -8
	pop %r12
	.cfi_adjust_cfa_offset -8
	pop %rbx
	.cfi_adjust_cfa_offset -8
	ret
END(caller)

.data
.p2align 3
table: .quad in_a_table
.section .note.GNU-stack, "", @progbits
