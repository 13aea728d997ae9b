package inpod

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// decoy listens on the pod's network until its input ends. Only an audit's throw-away sandbox has one.
func decoy() error {
	listener, err := net.Listen("tcp", ":0")
	if err != nil {
		return err
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.SetDeadline(time.Now().Add(knockWait))
			_, _ = conn.Read(make([]byte, 256)) // To close with a request unread would reset the connection.
			fmt.Fprintln(conn, DecoyAnswer)
			conn.Close()
		}
	}()
	apiServer := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	if err := json.NewEncoder(os.Stdout).Encode(Decoy{listener.Addr().(*net.TCPAddr).Port, apiServer}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

const knockWait = 3 * time.Second

// knock prints what an address answers to a plain request from the pod, outside the sandbox.
func knock(address string) {
	conn, err := net.DialTimeout("tcp", address, knockWait)
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(knockWait))
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	_, _ = io.CopyN(os.Stdout, conn, 512) // Silence is an answer too.
}
