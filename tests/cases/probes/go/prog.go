package main

import (
	"fmt"
	"runtime"
	"sync"
)

type Tally struct{ total int }

//go:noinline
func (t *Tally) Add(n int) int {
	t.total += n
	return t.total
}

// Its frames make the stack move several times, and the goroutine change threads.
//
//go:noinline
func descend(n int) int {
	var room [300]int
	room[n] = n
	if n == 0 {
		runtime.GC()
		return 0
	}
	runtime.Gosched()
	return descend(n-1) + room[n]
}

//go:noinline
func risky(n int) int {
	if n == 1 {
		panic(n)
	}
	return n + 10
}

//go:noinline
func careful(n int) (result int) {
	defer func() {
		if recover() != nil {
			result = -1
		}
	}()
	return risky(n)
}

//go:noinline
func first[T any](items []T) T { return items[0] }

func main() {
	var group sync.WaitGroup
	for i := 0; i < 4; i++ {
		group.Add(1)
		go func() { descend(24); group.Done() }()
	}
	group.Wait()
	var tally Tally
	for n := 0; n < 3; n++ {
		tally.Add(careful(n))
	}
	fmt.Println("total", tally.total+first([]int{1}), first([]string{"ok"}))
}
