// The library that go.c calls.
package main

import "C"

import (
	"runtime"
	"time"
)

//export go_sum
func go_sum(workers C.int) (sum C.long) {
	results := make(chan int)
	for worker := 1; worker <= int(workers); worker++ {
		go func(size int) {
			time.Sleep(time.Millisecond)
			block := make([]byte, size<<20)
			runtime.GC()
			results <- len(block)
		}(worker)
	}
	for ; workers > 0; workers-- {
		sum += C.long(<-results)
	}
	return sum
}

var nowhere *C.int

//export go_recovers
func go_recovers() (result C.int) {
	defer func() {
		if recover() != nil {
			result = 1
		}
	}()
	return *nowhere
}

func main() {}
