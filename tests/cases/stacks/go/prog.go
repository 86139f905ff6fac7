package main

import "time"

var sink int

//go:noinline
func leaf(n int) int { return n * 3 }

//go:noinline
func branch(n int) { sink += leaf(n) }

//go:noinline
func spin() {
	for end := time.Now().Add(time.Second / 2); time.Now().Before(end); {
		for i := 0; i < 1000000; i++ {
			branch(i)
		}
	}
}

//go:noinline
func target() { sink++ }

//go:noinline
func outer() { target(); sink++ }

var done = make(chan bool)

func work() {
	outer()
	spin()
	close(done)
}

// The main goroutine's stack has moved, and on aarch64 Go before 1.21 leaves its frame pointers behind.
func main() {
	go work()
	<-done
}
