// Boots by Multiboot, maps the first 2 MiB, enters long mode and calls kernel_main.
        .section .text.boot, "ax"
        .long 0x1badb002, 0, -0x1badb002

        .code32
        .globl boot
boot:   movl $level3 + 3, level4
        movl $level2 + 3, level3
        movl $0x83, level2              // present, writable, large
        mov $level4, %eax
        mov %eax, %cr3
        mov $0x20, %eax                 // physical address extension
        mov %eax, %cr4
        mov $0xc0000080, %ecx           // long mode, in EFER
        rdmsr
        or $0x100, %eax
        wrmsr
        mov $0x80000011, %eax           // paging and protection
        mov %eax, %cr0
        lgdt descriptors_pointer
        ljmp $8, $_start

        .code64
        .globl _start
        .type _start, @function
_start: .cfi_startproc
        .cfi_undefined rip
        mov $stack_top, %esp
        xor %ebp, %ebp
        call kernel_main
        ud2
        .cfi_endproc
        .size _start, . - _start

        .data
descriptors:
        .quad 0, 0x00209a0000000000
descriptors_pointer:
        .short 15
        .long descriptors

        .bss
        .balign 4096
level4: .skip 4096
level3: .skip 4096
level2: .skip 4096
        .skip 8192
stack_top:
