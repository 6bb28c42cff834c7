// The server behind lab.api, which describes it.
//
// usage: apiserver HOME TOKEN ADDRESS=CERTIFICATE...
package main

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
)

const soReusePort = 15

var home, token string

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// listen shares the port with nginx's wildcard, on an address that only a local route provides.
func listen(address, port string) net.Listener {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, soReusePort, 1)
			syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1)
		})
	}}
	return must(config.Listen(context.Background(), "tcp", net.JoinHostPort(address, port)))
}

// queue is a listener whose connections have finished any TLS handshake.
type queue chan net.Conn

func (q queue) Accept() (net.Conn, error) { return <-q, nil }
func (q queue) Close() error              { return nil }
func (q queue) Addr() net.Addr            { return &net.TCPAddr{} }

func (q queue) admit(conn net.Conn, config *tls.Config) {
	noteConnection(conn)
	if config == nil {
		q <- &tapped{Conn: conn}
		return
	}
	secure := tls.Server(conn, config)
	if secure.Handshake() != nil {
		conn.Close()
	} else if state := secure.ConnectionState(); state.NegotiatedProtocol == "h2" {
		q <- secure // net/http speaks HTTP/2 only on a bare tls.Conn
	} else {
		q <- &tapped{Conn: secure, serverName: state.ServerName}
	}
}

func (q queue) feed(listener net.Listener, config *tls.Config) {
	for {
		go q.admit(must(listener.Accept()), config)
	}
}

func main() {
	home, token = os.Args[1], os.Args[2]
	ready := make(queue)
	for _, site := range os.Args[3:] {
		address, stem, _ := strings.Cut(site, "=")
		config := &tls.Config{
			Certificates: []tls.Certificate{must(tls.LoadX509KeyPair(stem+".pem", stem+".key"))},
			NextProtos:   []string{"h2", "http/1.1"},
		}
		go ready.feed(listen(address, "80"), nil)
		go ready.feed(listen(address, "443"), config)
		go ready.feed(listen(address, "8443"), config)
	}
	go http.Serve(must(net.Listen("unix", home+"/control")), http.HandlerFunc(control))
	server := http.Server{Handler: recorded(route), ConnContext: withConnection}
	log.Fatal(server.Serve(ready))
}
