// Write makes the pod's image for a release, and says what that lacks.
//
//	write FILE ARCH BINARIES CACHE
package main

import (
	"context"
	"log"
	"os"

	"cohort/vm"
	"cohort/vm/image"
	"cohort/vm/kube/podimage"
	"cohort/vm/problem"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 5 {
		log.Fatal("usage: write FILE ARCH BINARIES CACHE")
	}
	from := podimage.Source{Arch: os.Args[2], Binaries: os.Args[3], CacheDir: os.Args[4], Images: image.NewCache(os.Args[4])}
	err := podimage.WriteFile(context.Background(), os.Args[1], from, func(step vm.Step) {
		if step.Warning {
			log.Print("Warning: ", step.Text)
		}
	})
	if err != nil {
		log.Fatal(problem.Text(err))
	}
}
