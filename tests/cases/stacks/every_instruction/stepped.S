/* In the middle, the word at the stack pointer is an address of code, but no return address. */
#ifdef BARE
#define CFI(...)
#else
#define CFI(...) __VA_ARGS__
#endif
    .text
    .globl stepped
    .type stepped, %function
stepped:
    CFI(.cfi_startproc)
#ifdef __x86_64__
    push %rbp
    CFI(.cfi_adjust_cfa_offset 8; .cfi_rel_offset %rbp, 0)
    mov %rsp, %rbp
    CFI(.cfi_def_cfa_register %rbp)
    lea main(%rip), %rax
    push %rax
    xor %eax, %eax
    leave
    CFI(.cfi_def_cfa %rsp, 8)
    ret
#else
    stp x29, x30, [sp, -32]!
    CFI(.cfi_def_cfa_offset 32; .cfi_offset 29, -32; .cfi_offset 30, -24)
    mov x29, sp
    adr x30, main
    str x30, [sp, 16]
    mov x0, 0
    ldp x29, x30, [sp], 32
    CFI(.cfi_def_cfa_offset 0; .cfi_restore 29; .cfi_restore 30)
    ret
#endif
    CFI(.cfi_endproc)
    .size stepped, . - stepped
    .section .note.GNU-stack, "", %progbits
