package main

var till struct {
	total int
	owner string
}

//go:noinline
func look() int { return till.total }

func main() {
	till.total, till.owner = 12, "ada"
	look()
}
