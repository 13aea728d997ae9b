//go:build linux

// Crasher makes one call of a back end, as a daemon would. The suite builds it
// with fault points, to see what a daemon's death in that call leaves behind.
//
//	crasher BACKEND DIR GUEST CALL ID OTHER_ID
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"time"

	"cohort/vm"
	"cohort/vm/firecracker"
	"cohort/vm/image"
	"cohort/vm/qemu"
	"cohort/vm/statedir"
	"cohort/vm/vmtest"
)

func main() {
	name, dir, guest, call, id, other := os.Args[1], os.Args[2], os.Args[3], os.Args[4], vm.ID(os.Args[5]), vm.ID(os.Args[6])
	cache, err := vmtest.CacheDir()
	if err != nil {
		log.Fatal(err)
	}
	backends := map[string]vmtest.Constructor{"qemu": qemu.New, "firecracker": firecracker.New}
	b := backends[name](statedir.Options{Dir: dir, Images: image.NewCache(cache), Guest: guest})
	ctx, quiet := context.Background(), func(vm.Step) {}
	switch call {
	case "create":
		err = b.Create(ctx, id, vm.Spec{Resources: vmtest.Small}, quiet)
	case "start":
		_, err = b.Start(ctx, id, vm.Spec{Resources: vmtest.Small}, quiet)
	case "suspend":
		err = b.Suspend(ctx, id)
	case "copy":
		_, err = b.Copy(ctx, id, other)
	case "merge": // which follows the removal of the only copy
		_, err = b.Adopt(ctx, id)
		if err == nil {
			_, err = b.Copy(ctx, id, other)
		}
		if err = errors.Join(err, b.Remove(ctx, other)); err == nil {
			time.Sleep(10 * time.Minute) // The point ends this.
		}
	case "remove":
		err = b.Remove(ctx, id)
	}
	if err != nil {
		log.Fatal(err)
	}
}
