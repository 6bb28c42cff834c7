// What the server has received, and the control socket that tells it.
package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"sync"
)

const rawLimit = 1 << 20

type request struct {
	Method     string      `json:"method"`
	Target     string      `json:"target"`
	Protocol   string      `json:"protocol"`
	Host       string      `json:"host"`
	ServerName string      `json:"server_name"`
	Headers    http.Header `json:"headers"`
	BodySize   int         `json:"body_size"`
	Client     string      `json:"client"`
	Address    string      `json:"address"`
	Port       int         `json:"port"`
}

type connection struct {
	Client  string `json:"client"`
	Address string `json:"address"`
	Port    int    `json:"port"`
}

type record struct {
	Requests    []*request   `json:"requests"`
	Connections []connection `json:"connections"`
	Raw         []byte       `json:"raw"`
	releases    chan string
}

var (
	lock sync.Mutex
	seen = newRecord()
)

func newRecord() record {
	return record{[]*request{}, []connection{}, []byte{}, make(chan string, 1024)}
}

func locked(change func()) {
	lock.Lock()
	defer lock.Unlock()
	change()
}

func keepRaw(data []byte) {
	if len(seen.Raw) < rawLimit {
		seen.Raw = append(seen.Raw, data...)
	}
}

func describe(conn net.Conn) connection {
	local := conn.LocalAddr().(*net.TCPAddr)
	return connection{conn.RemoteAddr().(*net.TCPAddr).IP.String(), local.IP.String(), local.Port}
}

func noteConnection(conn net.Conn) {
	locked(func() { seen.Connections = append(seen.Connections, describe(conn)) })
}

// tapped keeps the bytes of HTTP/1, since net/http hides a request that it finds malformed.
type tapped struct {
	net.Conn
	serverName string
}

func (t *tapped) Read(buffer []byte) (int, error) {
	size, err := t.Conn.Read(buffer)
	locked(func() { keepRaw(buffer[:size]) })
	return size, err
}

type countedBody struct {
	io.ReadCloser
	entry *request
}

func (body countedBody) Read(buffer []byte) (int, error) {
	size, err := body.ReadCloser.Read(buffer)
	locked(func() {
		body.entry.BodySize += size
		if body.entry.Protocol == "HTTP/2.0" {
			keepRaw(buffer[:size])
		}
	})
	return size, err
}

type connectionKey struct{}

func withConnection(parent context.Context, conn net.Conn) context.Context {
	return context.WithValue(parent, connectionKey{}, conn)
}

// recorded notes each request before any of its answer is sent.
func recorded(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		conn := r.Context().Value(connectionKey{}).(net.Conn)
		ends := describe(conn)
		entry := &request{
			Method: r.Method, Target: r.RequestURI, Protocol: r.Proto, Host: r.Host,
			Headers: r.Header.Clone(), Client: ends.Client, Address: ends.Address, Port: ends.Port,
		}
		if tap, ok := conn.(*tapped); ok {
			entry.ServerName = tap.serverName
		} else {
			entry.ServerName = r.TLS.ServerName
		}
		locked(func() { seen.Requests = append(seen.Requests, entry) })
		counted := *r // net/http looks at the type of the original's body
		counted.Body = countedBody{r.Body, entry}
		next(w, &counted)
	}
}

func control(w http.ResponseWriter, r *http.Request) {
	text, _ := io.ReadAll(r.Body)
	locked(func() {
		switch r.URL.Path {
		case "/record":
			json.NewEncoder(w).Encode(seen)
		case "/release":
			seen.releases <- string(text)
		case "/reset":
			close(seen.releases)
			seen = newRecord()
		}
	})
}
