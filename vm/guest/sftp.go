package guest

import (
	"io"
	"os"

	"github.com/pkg/sftp"
)

// ServeSFTP speaks SFTP on the standard streams, with the rights of whoever runs it.
// It stands in for OpenSSH's sftp-server, which few images have.
func ServeSFTP() error {
	server, err := sftp.NewServer(struct {
		io.Reader
		io.WriteCloser
	}{os.Stdin, os.Stdout})
	if err != nil {
		return err
	}
	return server.Serve()
}
