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

func main() {
	outer()
	spin()
}
