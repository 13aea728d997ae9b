// Cohort is a terminal deck for coding agents, each in its project's own microVM.
package main

import (
	"os"

	"cohort/ui/cli"
	_ "cohort/ui/cli/startheap"
	"cohort/ui/deck"
)

func main() { os.Exit(cli.Main(os.Args[1:], deck.Run)) }
