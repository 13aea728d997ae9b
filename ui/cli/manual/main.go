// Manual writes the man pages and the shells' completions into a share folder,
// and prints the release's version. It is a program of its own, so that cohort
// carries no Markdown parser.
//
//	manual DIR
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"cohort/ui/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manual DIR")
	}
	in := func(folder, name string) string {
		dir := filepath.Join(os.Args[1], folder)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			log.Fatal(err)
		}
		return filepath.Join(dir, name)
	}
	root := cli.Commands()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Hidden = true // Its pages would explain how to make what lies beside them.
	forMarkdown(root)
	if err := errors.Join(
		root.GenBashCompletionFileV2(in("bash-completion/completions", "cohort"), true),
		root.GenZshCompletionFile(in("zsh/site-functions", "_cohort")),
		root.GenFishCompletionFile(in("fish/vendor_completions.d", "cohort.fish"), true),
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "Cohort " + cli.Release, Manual: "Cohort manual"}, in("man/man1", "")),
	); err != nil {
		log.Fatal(err)
	}
	fmt.Println(cli.Release)
}

// forMarkdown keeps the help's plain text from being read as markup.
func forMarkdown(cmd *cobra.Command) {
	cmd.DisableAutoGenTag = true
	cmd.Long = strings.NewReplacer("\\", `\\`, "*", `\*`, "<", `\<`, "_", `\_`, "~", `\~`).Replace(cmd.Long)
	for _, child := range cmd.Commands() {
		forMarkdown(child)
	}
}
