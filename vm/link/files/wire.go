package files

import (
	"bufio"
	"errors"
	"io"
)

// A request is a line of JSON, and then entries, a line each. Content follows
// its entry as just so many bytes.
type request struct {
	Op string `json:"op"`
	// Since names the scan whose result the host holds, and Token names this one.
	Since    string   `json:"since,omitempty"`
	Token    string   `json:"token,omitempty"`
	Thorough bool     `json:"thorough,omitempty"`
	Exclude  []string `json:"exclude,omitempty"`
	Durable  bool     `json:"durable,omitempty"`
}

const (
	opScan = "scan"
	opWait = "wait"
	opLook = "look"
	opRead = "read"
	opPut  = "put"
	opSize = "size"

	// One of these opens the answer to a scan.
	allLine   = "all\n"
	sinceLine = "since\n"

	// largeFile is the least size that is told in answer to opSize.
	largeFile = 1 << 20

	maxName  = 4096
	maxDepth = 128
	// bufferSize holds the longest entry, and fits in one write on the link.
	bufferSize = 30 << 10
)

func writeEntry(w io.Writer, e Entry) error {
	_, err := io.WriteString(w, e.Line())
	return err
}

// readEntry returns io.EOF only between entries.
func readEntry(r *bufio.Reader) (Entry, error) {
	line, err := r.ReadSlice('\n')
	if errors.Is(err, io.EOF) && len(line) > 0 {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return Entry{}, err
	}
	return ParseEntry(string(line))
}

func eachEntry(r *bufio.Reader, use func(Entry) error) error {
	for {
		e, err := readEntry(r)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(e)
		}
		if err != nil {
			return err
		}
	}
}

// An Opener returns the content of the file with a name.
type Opener func(name string) (io.ReadCloser, error)

// send writes exactly e.Size bytes. If the file is no longer what e says, the
// receiver finds that out by the hash.
func send(w io.Writer, e Entry, open Opener) error {
	var content io.Reader = zeros{}
	if e.Size == 0 {
		return nil
	}
	if file, err := open(e.Name); err == nil {
		defer file.Close()
		content = io.MultiReader(untilError{file}, content)
	}
	_, err := io.CopyN(w, content, e.Size)
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

type untilError struct{ io.Reader }

func (r untilError) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}
