ENTRY(boot)
SECTIONS {
    . = BASE;
    .text : { *(.text.boot) *(.text*) _etext = .; }
    .eh_frame : { *(.eh_frame) }
    .data ALIGN(4096) : { *(.data*) }
    .bss : { *(.bss*) }
}
