package main

type point struct {
	x, y int32
}

type shape struct {
	corner point
	name   string
}

var sink int

//go:noinline
func mixed(name string, ratio float64, at point, _ int, delta int8, items []int) (int16, error) {
	sink += len(name) + int(ratio) + int(at.x+at.y) + int(delta) + len(items)
	return -3, nil
}

//go:noinline
func onStack(words [3]int, last int) { sink += words[1] + last }

//go:noinline
func (s *shape) grow(by int) { sink += int(s.corner.y) + by }

func inlined(n int) int { return n*sink + 1 }

//go:noinline
func caller(n int) { sink = inlined(n) }

func main() {
	mixed("quince", 1.5, point{1, -2}, 99, -7, []int{4, 5, 6})
	onStack([3]int{7, 8, 9}, 10)
	(&shape{point{3, 4}, "box"}).grow(5)
	caller(11)
}
