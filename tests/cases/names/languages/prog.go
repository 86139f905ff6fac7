package main

type cart struct{ items int }

//go:noinline
func target() {}

func add(c *cart) { target(); c.items++ }

//go:noinline
func (c *cart) total() { add(c) }

func main() { new(cart).total() }
