package main

// void mark_without_register(int place);
import "C"

//export callback
func callback() { C.mark_without_register(3) }
