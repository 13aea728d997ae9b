package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"cohort/session/config"
	"cohort/session/hosts"
	"cohort/vm/image"
	"cohort/vm/problem"
)

func imageCommand(a *app) *cobra.Command {
	return group("image", "Look after the images that sandboxes boot",
		a.withJSON(command("ls", "List the images in the cache", func(context.Context, []string) error {
			return imageTable("The cache has no image. The first sandbox makes one, and so does `cohort image build`").print(a, a.images().List())
		})),
		imagePullCommand(a),
		command("build", "Build the default image now, if the cache lacks it", func(ctx context.Context, _ []string) error {
			bar := newProgressBar()
			defer bar.clear()
			_, err := a.images().Default(ctx, bar.show)
			return err
		}),
		imagePruneCommand(a))
}

func (a *app) images() *image.Cache { return image.NewCache(a.home.Cache) }

func imageTable(empty string) table[image.Entry] {
	return table[image.Entry]{columns: "IMAGE ID SIZE MADE STATE", empty: empty, row: func(e image.Entry) []string {
		if e.ID == "" {
			return []string{e.Name, "", "", "", "damaged"}
		}
		state := "outdated"
		if e.Current {
			state = "current"
		}
		if e.User != "" {
			e.Name += " (user " + e.User + ")"
		}
		return []string{e.Name, fmt.Sprintf("%.12s", e.ID), units.HumanSizeWithPrecision(float64(e.Bytes), 3), e.Created.Format(time.DateTime), state}
	}}
}

// imageRef reads an argument as `image` is read in a cohort.toml in the current folder.
func imageRef(written string) (string, error) {
	dir, err := os.Getwd()
	return config.ResolveImage(dir, written), err
}

func imagePullCommand(a *app) *cobra.Command {
	cmd := command("pull IMAGE", "Get the newest version of an image, for the sandboxes made from now on", func(ctx context.Context, args []string) error {
		ref, err := imageRef(args[0])
		if err != nil {
			return err
		}
		bar := newProgressBar()
		img, err := a.images().Pull(ctx, ref, bar.show)
		bar.clear()
		if err != nil {
			return err
		}
		return imageTable("").print(a, slices.DeleteFunc(a.images().List(), func(e image.Entry) bool { return e.Dir != img.Dir }))
	})
	cmd.Long = cmd.Short + `.

IMAGE is written as in cohort.toml. A registry gets your Docker credentials.`
	cmd.Example = `  cohort image pull golang:1.26
  cohort image pull ./saved.tar   # from docker save, or an OCI layout
  cohort image pull debian        # builds the default image again, with Debian's updates`
	return a.withJSON(cmd)
}

func imagePruneCommand(a *app) *cobra.Command {
	var all bool
	cmd := command("prune [IMAGE…]", "Delete outdated images from the cache, or the named ones", func(ctx context.Context, args []string) error {
		names, err := a.cachedNames(args)
		if err != nil {
			return err
		}
		bar := newProgressBar()
		removed, err := a.images().Prune(ctx, func(e image.Entry) bool {
			return all || slices.Contains(names, e.Name) || len(names) == 0 && !e.Current
		}, bar.show)
		if err == nil {
			err = hosts.PruneUnpacked(ctx, a.home)
		}
		bar.clear()
		if err != nil {
			return err
		}
		return imageTable("There was no image to delete").print(a, removed)
	})
	cmd.Long = cmd.Short + `.

It lists what it has deleted. A sandbox keeps the image that it was made with, and
that image's room on disk is freed when no sandbox has it any more.`
	cmd.Flags().BoolVar(&all, "all", false, "delete every image, the default one too")
	return a.withJSON(cmd)
}

// cachedNames returns the names that images have in the cache's list.
func (a *app) cachedNames(written []string) (names []string, err error) {
	entries := a.images().List()
	for _, name := range written {
		if name != image.DefaultName {
			if name, err = imageRef(name); err != nil {
				return nil, err
			}
		}
		if !slices.ContainsFunc(entries, func(e image.Entry) bool { return e.Name == name }) {
			return nil, problem.New("the cache has no image %q", name).Hint("`cohort image ls` shows their names")
		}
		names = append(names, name)
	}
	return names, nil
}
