// The server's answers.
package main

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"strconv"
	"strings"
)

var routes = map[string]http.HandlerFunc{
	"/echo":          echo,
	"/redirect":      redirect,
	"/events":        events,
	"/websocket":     websocket,
	"/lab.Echo/Chat": grpc,
	"/download":      download,
	"/upload":        upload,
}

// route uses no ServeMux, which would redirect the odd paths that tests send.
func route(w http.ResponseWriter, r *http.Request) {
	if handler := routes[r.URL.Path]; handler != nil {
		handler(w, r)
	} else if strings.HasPrefix(r.URL.Path, "/files/") {
		http.ServeFile(w, r, home+r.URL.Path)
	} else if strings.Contains(r.URL.Path, ".git/") {
		git(w, r)
	} else {
		io.Copy(io.Discard, r.Body)
		fmt.Fprintf(w, "hello from %s\n", r.Host)
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	for name, values := range r.Header {
		if name != "Authorization" && name != "X-Api-Key" && name != "Api-Key" {
			w.Header()["Echo-"+name] = values
		}
	}
	w.Header().Set("Echo-Target", r.RequestURI)
	w.Write(body)
}

func redirect(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Location", r.URL.Query().Get("to"))
	w.WriteHeader(http.StatusFound)
}

func events(w http.ResponseWriter, r *http.Request) {
	var releases chan string
	locked(func() { releases = seen.releases })
	io.Copy(io.Discard, r.Body)
	w.Header().Set("Content-Type", "text/event-stream")
	for {
		w.(http.Flusher).Flush()
		select {
		case text := <-releases:
			if text == "" {
				return
			}
			fmt.Fprintf(w, "data: %s\n\n", text)
		case <-r.Context().Done():
			return
		}
	}
}

// websocket sends each frame back without its mask (RFC 6455, 5.2).
func websocket(w http.ResponseWriter, r *http.Request) {
	hijacker, ok := w.(http.Hijacker)
	if !ok || !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		http.Error(w, "not a WebSocket handshake", http.StatusBadRequest)
		return
	}
	conn, stream, _ := hijacker.Hijack()
	defer conn.Close()
	sum := sha1.Sum([]byte(r.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n"+
		"Connection: Upgrade\r\nSec-WebSocket-Accept: %s\r\n\r\n",
		base64.StdEncoding.EncodeToString(sum[:]))

	var err error
	read := func(size int) []byte {
		data := make([]byte, size)
		if err == nil {
			_, err = io.ReadFull(stream, data)
		}
		return data
	}
	for {
		head := read(2)
		head[1] &= 0x7f
		size := int(head[1])
		if size == 126 {
			head = append(head, read(2)...)
			size = int(binary.BigEndian.Uint16(head[2:]))
		} else if size == 127 {
			head = append(head, read(8)...)
			size = int(binary.BigEndian.Uint32(head[6:]))
		}
		mask, payload := read(4), read(size)
		if err != nil {
			return
		}
		for i := range payload {
			payload[i] ^= mask[i%4]
		}
		conn.Write(append(head, payload...))
		if head[0]&0x0f == 8 { // close
			return
		}
	}
}

// grpc sends each length-prefixed message back as it comes, and then its status in trailers.
func grpc(w http.ResponseWriter, r *http.Request) {
	if r.ProtoMajor != 2 || r.Header.Get("Te") != "trailers" {
		http.Error(w, "gRPC needs HTTP/2 and te: trailers", http.StatusHTTPVersionNotSupported)
		return
	}
	w.Header().Set("Content-Type", "application/grpc")
	count := 0
	for prefix := make([]byte, 5); ; count++ {
		w.(http.Flusher).Flush()
		if _, err := io.ReadFull(r.Body, prefix); err != nil {
			break
		}
		w.Write(prefix)
		io.CopyN(w, r.Body, int64(binary.BigEndian.Uint32(prefix[1:])))
	}
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
	w.Header().Set(http.TrailerPrefix+"Grpc-Message", fmt.Sprintf("echoed %d", count))
}

type zeros struct{}

func (zeros) Read(buffer []byte) (int, error) {
	for i := range buffer {
		buffer[i] = 0
	}
	return len(buffer), nil
}

func download(w http.ResponseWriter, r *http.Request) {
	size, _ := strconv.ParseInt(r.URL.Query().Get("size"), 10, 64)
	w.Header().Set("Content-Length", fmt.Sprint(size))
	io.CopyN(w, zeros{}, size)
}

// upload relies on net/http, which sends "100 Continue" at the first read of the body.
func upload(w http.ResponseWriter, r *http.Request) {
	digest := sha256.New()
	size, _ := io.Copy(digest, r.Body)
	fmt.Fprintf(w, "%d %x\n", size, digest.Sum(nil))
}

func git(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	user, password, _ := r.BasicAuth()
	if password != token {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		http.Error(w, "this needs the token", http.StatusUnauthorized)
		return
	}
	// CGI has no chunked bodies.
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	backend := cgi.Handler{
		Path: must(exec.LookPath("git")),
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + home + "/git", "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=" + user},
	}
	backend.ServeHTTP(w, r)
}
