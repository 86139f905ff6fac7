package main

import (
	"errors"
	"fmt"
	"os"
)

type point struct{ x, y int32 }

//go:noinline
func take(path string, points []point, anything, number interface{}) {}

//go:noinline
func find(kind int) (name string, count int, err error) {
	defer func() { count++ }()
	switch kind {
	case 1:
		err = errors.New("gone")
	case 2:
		err = fmt.Errorf("kind %d: %w", kind, os.ErrClosed)
	case 3:
		_, err = os.Open("/no/such")
	}
	return "plum", kind * 10, err
}

//go:noinline
func many() (a, b, c, d, e, f, g, h, i string, last [2]int) {
	return "a", "b", "c", "d", "e", "f", "g", "h", "i", [2]int{5, 6}
}

func main() {
	take("/apple pie"[:6], []point{{1, 2}, {3, -4}}, "word", point{7, 8})
	for kind := 0; kind < 4; kind++ {
		find(kind)
	}
	many()
}
