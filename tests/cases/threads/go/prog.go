// Goroutines that take turns on few threads, and know their ids from their tracebacks.
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
)

//go:noinline
func inner(id int) int { runtime.Gosched(); return id + 1 }

//go:noinline
func outer(id int) int { return inner(id) + inner(id) }

//go:noinline
func doze() { syscall.Select(0, nil, nil, nil, nil) }

func ownID() (id int) {
	text := make([]byte, 64)
	fmt.Sscanf(string(text[:runtime.Stack(text, false)]), "goroutine %d", &id)
	return id
}

func main() {
	if len(os.Args) > 1 {
		doze()
	}
	runtime.GOMAXPROCS(2)
	var all sync.WaitGroup
	for i := 0; i < 8; i++ {
		all.Add(1)
		go func() { outer(ownID()); all.Done() }()
	}
	all.Wait()
}
