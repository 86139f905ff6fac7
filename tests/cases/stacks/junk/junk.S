/* Calls target() with its argument in the frame pointer. */
    .text
    .globl with_frame_pointer
    .type with_frame_pointer, %function
with_frame_pointer:
    .cfi_startproc
#ifdef __x86_64__
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rbp, 16(%rsp)
    .cfi_rel_offset %rbp, 16
    mov %rdi, %rbp
    call target
    mov 16(%rsp), %rbp
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
#else
    stp x29, x30, [sp, -16]!
    .cfi_def_cfa_offset 16
    .cfi_offset 29, -16
    .cfi_offset 30, -8
    mov x29, x0
    bl target
    ldp x29, x30, [sp], 16
    .cfi_def_cfa_offset 0
#endif
    ret
    .cfi_endproc
    .size with_frame_pointer, . - with_frame_pointer
    .section .note.GNU-stack, "", %progbits
