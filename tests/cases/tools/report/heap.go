// Writes a heap profile in which hoard has allocated 10 MiB.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [10][]byte

//go:noinline
func hoard() {
	for i := range kept {
		kept[i] = make([]byte, 1<<20)
	}
}

func main() {
	runtime.MemProfileRate = 1
	hoard()
	runtime.GC()
	file, _ := os.Create("heap.pprof")
	pprof.WriteHeapProfile(file)
}
