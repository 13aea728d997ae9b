//go:build linux

// Cohort-guest is the first process in a sandbox. Cohort starts it; people do not.
package main

import (
	"fmt"
	"os"
	"syscall"

	"cohort/vm/guest"
	"cohort/vm/guest/boot"
	"cohort/vm/guest/buildstep"
	"cohort/vm/guest/contain"
	"cohort/vm/guest/ocishim"
	"cohort/vm/guest/reserve"
	"cohort/vm/link"
	"cohort/vm/problem"
)

func main() {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "relay":
		err = contain.Relay()
	case len(args) == 1 && args[0] == link.CountCommand:
		err = guest.CountLines()
	case len(args) == 1 && args[0] == link.SFTPCommand:
		err = guest.ServeSFTP()
	case len(args) == 1 && args[0] == buildstep.Command:
		err = buildstep.Serve()
	case len(args) == 1 && args[0] == boot.DockerCommand:
		err = boot.StartDocker(syscall.ForkExec)
	case len(args) > 4 && args[0] == reserve.EnterCommand:
		reserve.Enter(args[1], args[2], args[3], args[4:])
	case len(args) >= 2 && args[0] == ocishim.Command:
		err = ocishim.Run(args[1], args[2:])
	case len(args) == 2 && args[0] == ocishim.CleanUpCommand:
		err = ocishim.CleanUp(args[1])
	case os.Args[0] == boot.ModprobePath && len(args) > 0: // the kernel passes "-q -- NAME"
		err = boot.Modprobe(args[len(args)-1])
	case os.Getpid() != 1:
		fmt.Fprintln(os.Stderr, "cohort-guest runs only as the first process of a sandbox\nRun cohort, which starts it.")
		os.Exit(2)
	case os.Args[0] == "/init": // as a kernel calls it, with any arguments that it did not know
		boot.Run()
	default:
		err = contain.Run(args)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "cohort-guest:", problem.Text(err))
		os.Exit(1)
	}
}
