package main

var kept *int

//go:noinline
func use(value int) {}

//go:noinline
func tally(names []string) int {
	size := 0
	kept = &size
	for _, name := range names {
		size += len(name)
		use(len(name)) // line 14
		println(name)
	}
	return size
}

func main() { tally([]string{"ab", "cde"}) }
