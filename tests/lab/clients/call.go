// call URL HTTP/1.1|HTTP/2.0: sends a GET and a POST with the key in API_KEY, and prints each status.
package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
)

func main() {
	if os.Args[2] == "HTTP/1.1" {
		http.DefaultClient.Transport = &http.Transport{TLSClientConfig: &tls.Config{}}
	}
	get, _ := http.NewRequest("GET", os.Args[1], nil)
	post, _ := http.NewRequest("POST", os.Args[1], strings.NewReader("data"))
	for _, request := range []*http.Request{get, post} {
		request.Header.Set("Authorization", "Bearer "+os.Getenv("API_KEY"))
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			log.Fatal(err)
		}
		if response.Proto != os.Args[2] {
			log.Fatal("the answer came over ", response.Proto)
		}
		io.Copy(io.Discard, response.Body)
		fmt.Println(response.StatusCode)
	}
}
