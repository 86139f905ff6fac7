// The first processor wakes the second, which idles, and calls kernel_main.
        .section .text.boot, "ax"
        .globl boot, _start
        .type _start, %function
boot:
_start: .cfi_startproc
        .cfi_undefined x30
        ldr x0, =0xc4000003             // PSCI's CPU_ON
        mov x1, #1
        adr x2, idle
        hvc #0
        ldr x0, =stack_top
        mov sp, x0
        mov x29, #0
        bl kernel_main
        brk #0
        .cfi_endproc
        .size _start, . - _start

        .type idle, %function
idle:   .cfi_startproc
        .cfi_undefined x30
        wfi
        b idle
        .cfi_endproc
        .size idle, . - idle

        .bss
        .balign 16
        .skip 8192
stack_top:
