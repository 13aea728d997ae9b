package link

import (
	"io"
	"net"
	"time"
)

// linger is how long a TCP peer may go on sending to a Conn that was closed. To
// reset it at once could destroy a reply that it has not read, such as a refusal.
const linger = 2 * time.Second

// Splice relays between a TCP connection and a Conn until both directions have
// ended, and closes both. Half-closes and resets pass through.
func Splice(tcp *net.TCPConn, conn *Conn) {
	defer tcp.Close()
	defer conn.Close()
	received := make(chan struct{})
	go func() {
		defer close(received)
		if readErr, writeErr := relay(tcp, conn); readErr != nil || writeErr != nil {
			_ = conn.Reset()
			_ = tcp.SetLinger(0)
			_ = tcp.Close()
			return
		}
		_ = tcp.CloseWrite()
	}()
	switch readErr, writeErr := relay(conn, tcp); {
	case readErr != nil:
		_ = conn.Reset()
	case writeErr != nil:
		go func() {
			<-received
			_ = tcp.SetReadDeadline(time.Now().Add(linger))
		}()
		_, _ = io.Copy(io.Discard, tcp)
	default:
		_ = conn.CloseWrite()
	}
	<-received
}

// relay is io.Copy that says which side failed.
func relay(to io.Writer, from io.Reader) (readErr, writeErr error) {
	buf := make([]byte, MaxWrite)
	for {
		n, err := from.Read(buf)
		if n > 0 {
			if _, err := to.Write(buf[:n]); err != nil {
				return nil, err
			}
		}
		if err == io.EOF {
			return nil, nil
		}
		if err != nil {
			return err, nil
		}
	}
}
