package confine

import (
	"os"
	"syscall"

	"cohort/vm/problem"
)

func startConfined(c Command, admit func(pid int) error) error {
	if os.Geteuid() == 0 {
		return problem.New("on a Mac, root cannot run a VM").Hint("Run Cohort without sudo")
	}
	c.Args = seatbeltArgs(c)
	return passGate(func(gateR *os.File) (int, error) { return forkAtGate(c, gateR, syscall.SysProcAttr{}) }, admit)
}
