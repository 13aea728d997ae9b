package files

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"

	"cohort/vm/problem"
)

// These bound the memory that a guest's listing can take on the host.
const (
	maxFiles     = 500_000
	maxFolders   = 200_000
	maxNameBytes = 64 << 20
)

var errTooMany = problem.New("the sandbox has more than %d files or %d folders that git does not ignore", maxFiles, maxFolders).
	Hint("Add what is generated to its .gitignore, or to exclude under [workspace] in cohort.toml")

// A Call carries one request to a Server, and its answer back.
type Call func(ctx context.Context, request io.Reader, answer io.Writer) error

// A Remote is the guest's workspace as the host sees it. Every answer is a
// claim: content is checked against its version, and nothing else can be.
type Remote struct {
	call Call
	// Files is what the latest Scan found.
	Files     Listing
	nameBytes int
	token     string
	exclude   []string
}

// NewRemote returns the workspace that call reaches.
func NewRemote(call Call) *Remote { return &Remote{call: call} }

// exchange has write send what follows the request, and read take all of the answer.
func (r *Remote) exchange(ctx context.Context, req request, write func(io.Writer) error, read func(*bufio.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	question, asking := io.Pipe()
	answer, answering := io.Pipe()
	var running sync.WaitGroup
	running.Go(func() {
		w := bufio.NewWriterSize(asking, bufferSize)
		asking.CloseWithError(errors.Join(json.NewEncoder(w).Encode(req), write(w), w.Flush()))
	})
	running.Go(func() {
		answering.CloseWithError(r.call(ctx, question, answering))
		question.Close()
	})
	in := bufio.NewReaderSize(answer, bufferSize)
	err := read(in)
	if err == nil {
		if _, err = in.ReadByte(); errors.Is(err, io.EOF) {
			err = nil
		} else if err == nil {
			err = errors.New("the sandbox said more than it was asked")
		}
	}
	cancel()
	answer.Close()
	question.Close()
	running.Wait()
	return err
}

func listing(entries []Entry) func(io.Writer) error {
	return func(w io.Writer) error {
		for _, e := range entries {
			if err := writeEntry(w, e); err != nil {
				return err
			}
		}
		return nil
	}
}

// Scan brings Files up to date with those that the guest's ignore rules and the
// globs leave. A thorough scan looks at every file, and any other at those that
// the guest saw change. Only what differs crosses the link.
func (r *Remote) Scan(ctx context.Context, thorough bool, exclude []string) error {
	req := request{Op: opScan, Since: r.token, Token: rand.Text(), Thorough: thorough || !slices.Equal(exclude, r.exclude), Exclude: exclude}
	r.token, r.exclude = "", exclude
	err := r.exchange(ctx, req, listing(nil), func(in *bufio.Reader) error {
		opening, err := in.ReadSlice('\n')
		if err != nil {
			return err
		}
		if string(opening) != sinceLine {
			r.Files, r.nameBytes = Listing{}, 0
		}
		left := 2 * maxFiles // All may have gone, and as many come.
		return eachEntry(in, func(e Entry) error {
			if left--; left < 0 || r.Files.Len() > maxFiles || len(r.Files.children) > maxFolders || r.nameBytes > maxNameBytes {
				return errTooMany
			}
			return r.list(e)
		})
	})
	if err == nil {
		r.token = req.Token
	}
	return err
}

func (r *Remote) list(e Entry) error {
	if tooLong(e.Name) {
		return errMalformed
	}
	if r.Files.Get(e.Name).Kind != Absent {
		r.nameBytes -= len(e.Name)
	}
	if e.Kind != Absent {
		r.nameBytes += len(e.Name)
	}
	r.Files.Set(e.Name, e.Version)
	return nil
}

// LargeFiles hands use the size of each large file that Scan would find. The guest reads none of them.
func (r *Remote) LargeFiles(ctx context.Context, exclude []string, use func(name string, size int64)) error {
	return r.exchange(ctx, request{Op: opSize, Exclude: exclude}, listing(nil), func(in *bufio.Reader) error {
		left := maxFiles
		return eachEntry(in, func(e Entry) error {
			if left--; left < 0 {
				return errTooMany
			}
			use(e.Name, e.Size)
			return nil
		})
	})
}

// Wait returns once a Scan may find something new. It alone may overlap other calls.
func (r *Remote) Wait(ctx context.Context) error {
	return r.exchange(ctx, request{Op: opWait}, listing(nil), func(*bufio.Reader) error { return nil })
}

// Look returns the version of each name, ignored or not.
func (r *Remote) Look(ctx context.Context, names []string) (map[string]Version, error) {
	versions := map[string]Version{}
	if len(names) == 0 {
		return versions, nil
	}
	entries := make([]Entry, len(names))
	for i, name := range names {
		entries[i].Name = name
	}
	return versions, r.exchange(ctx, request{Op: opLook}, listing(entries), func(in *bufio.Reader) error {
		for _, name := range names {
			e, err := readEntry(in)
			if err != nil {
				return err
			}
			versions[name] = e.Version
		}
		return nil
	})
}

// Read hands use what the guest has for each entry, in order. Copy checks it.
// If durable, the files are on the guest's disk when Read returns.
func (r *Remote) Read(ctx context.Context, entries []Entry, durable bool, use func(Entry, io.Reader) error) error {
	if len(entries) == 0 {
		return nil
	}
	return r.exchange(ctx, request{Op: opRead, Durable: durable}, listing(entries), func(in *bufio.Reader) error {
		for _, e := range entries {
			content := io.LimitReader(in, e.Size)
			if err := use(e, content); err != nil {
				return err
			}
			if _, err := io.Copy(io.Discard, content); err != nil {
				return err
			}
		}
		return nil
	})
}

// A Swap asks for a file's version to be replaced by another.
type Swap struct {
	Entry
	Old Version
}

// DeletionsFirst is the order in which to put versions, as a deletion may make room for the rest.
func DeletionsFirst(a, b Version) int { return cmp.Compare(min(a.Kind, Plain), min(b.Kind, Plain)) }

// Put does Folder.Put in the guest, and returns the entries that are now on its
// disk. It may return some along with an error.
func (r *Remote) Put(ctx context.Context, swaps []Swap, open Opener) (done []Entry, err error) {
	if len(swaps) == 0 {
		return nil, nil
	}
	slices.SortStableFunc(swaps, func(a, b Swap) int { return DeletionsFirst(a.Version, b.Version) })
	asked := map[string]Entry{}
	for _, swap := range swaps {
		asked[swap.Name] = swap.Entry
	}
	err = r.exchange(ctx, request{Op: opPut}, func(w io.Writer) error {
		for _, swap := range swaps {
			if err := errors.Join(writeEntry(w, Entry{swap.Name, swap.Old}), writeEntry(w, swap.Entry), send(w, swap.Entry, open)); err != nil {
				return err
			}
		}
		return nil
	}, func(in *bufio.Reader) error {
		return eachEntry(in, func(told Entry) error {
			e, wasAsked := asked[told.Name]
			if !wasAsked {
				return errMalformed
			}
			delete(asked, e.Name)
			done = append(done, e)
			return nil
		})
	})
	return done, err
}
