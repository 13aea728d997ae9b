package kube

import (
	"io"
	"net"
	"sync"
	"testing"

	"cohort/test/rig"
)

// Relay is the network between one user and the API server. It starts up.
type Relay struct {
	t       testing.TB
	cluster *Cluster
	running sync.WaitGroup

	mu       sync.Mutex
	address  string
	listener net.Listener // nil while it is down
	clients  map[net.Conn]bool
}

func newRelay(t testing.TB, cluster *Cluster) *Relay {
	t.Helper()
	r := &Relay{t: t, cluster: cluster, address: "127.0.0.1:0", clients: map[net.Conn]bool{}}
	r.Up()
	t.Cleanup(func() {
		r.Down()
		r.running.Wait()
	})
	return r
}

// Cut closes the connections that are open, and returns how many there were. New ones are still taken.
func (r *Relay) Cut() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := len(r.clients)
	for client := range r.clients {
		client.Close()
	}
	clear(r.clients)
	return count
}

// Down cuts all connections, and refuses new ones until Up.
func (r *Relay) Down() {
	r.mu.Lock()
	if r.listener != nil {
		r.listener.Close()
		r.listener = nil
	}
	r.mu.Unlock()
	r.Cut()
}

// Up takes connections again, at the same address.
func (r *Relay) Up() {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener != nil {
		return
	}
	listener, err := net.Listen("tcp", r.address)
	rig.Must(r.t, err)
	r.listener, r.address = listener, listener.Addr().String()
	r.running.Go(func() { r.accept(listener) })
}

func (r *Relay) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		r.mu.Lock()
		if r.listener == listener {
			r.clients[client] = true
			r.running.Go(func() { r.carry(client) })
		} else {
			client.Close() // Down came in between.
		}
		r.mu.Unlock()
	}
}

// carry ends both directions when either ends. TLS has no use for half a connection.
func (r *Relay) carry(client net.Conn) {
	defer func() {
		client.Close()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.clients, client)
	}()
	server, err := r.cluster.Dial(APIServerAddress)
	if err != nil {
		return
	}
	r.running.Go(func() {
		_, _ = io.Copy(server, client)
		server.Close()
	})
	_, _ = io.Copy(client, server)
}
