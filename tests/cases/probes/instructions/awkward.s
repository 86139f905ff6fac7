    .macro function name
    .globl \name
    .type \name, @function
\name:
    .endm

    .text
function pushes
    .cfi_startproc
    endbr64
    push %rbx
    .cfi_adjust_cfa_offset 8
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
    .size pushes, . - pushes

# The instruction after endbr64 runs more often than the function.
function loops
    endbr64
1:  push %rbx
    pop %rbx
    dec %edi
    jnz 1b
    ret
    .size loops, . - loops

# The kernel refuses a probe on a lock prefix.
function locks
    lock xadd %esi, (%rdi)
    mov %esi, %eax
    ret
    .size locks, . - locks

# The byte in the middle would pass for a return.
function holds_data
    movzbl 1f(%rip), %eax
    jmp 2f
1:  .byte 0xc3
2:  ret
    .size holds_data, . - holds_data

function runs_on
    add $1, %edi
    .size runs_on, . - runs_on
    .p2align 5
function run_into
    lea (%rdi, %rdi), %eax
    ret
    .size run_into, . - run_into

function sometimes
    test %edi, %edi
    jg run_into
    mov $-1, %eax
    ret
    .size sometimes, . - sometimes

    .section .note.GNU-stack, "", @progbits
