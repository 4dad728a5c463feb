// First visits over HTTPS on loopback: connect, shake hands, ask once, check the answer, leave.
//
// Usage: visit PORT http/1.1|h2|h3 x25519|hybrid full|resumed SECONDS
//
// It prints the number of visits, and fails if any does. With 0 seconds it times a single visit
// instead, and prints the milliseconds until the answer.
package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
)

const visitors = 16

type visitor struct {
	port, protocol string
	group          tls.CurveID
	resumes        bool
	sessions       *sessions
}

// sessions tells when the server has sent one.
type sessions struct {
	tls.ClientSessionCache
	arrived chan struct{}
}

func (s *sessions) Put(key string, session *tls.ClientSessionState) {
	s.ClientSessionCache.Put(key, session)
	select {
	case s.arrived <- struct{}{}:
	default:
	}
}

func main() {
	group := map[string]tls.CurveID{"x25519": tls.X25519, "hybrid": tls.X25519MLKEM768}[os.Args[3]]
	first := visitor{port: os.Args[1], protocol: os.Args[2], group: group, resumes: os.Args[4] == "resumed"}
	seconds, _ := strconv.ParseFloat(os.Args[5], 64)
	if seconds == 0 {
		first.visit()
		fmt.Println(first.visit().Milliseconds())
		return
	}
	end := time.Now().Add(time.Duration(seconds * float64(time.Second)))
	var visits atomic.Int64
	var all sync.WaitGroup
	for range visitors {
		all.Go(func() {
			for own := first; time.Now().Before(end); visits.Add(1) {
				own.visit()
			}
		})
	}
	all.Wait()
	fmt.Println(visits.Load())
}

// visit returns how long the answer took.
func (v *visitor) visit() time.Duration {
	// A browser asks for tickets even on a first visit, so the server pays to make them.
	if v.sessions == nil || !v.resumes {
		v.sessions = &sessions{tls.NewLRUClientSessionCache(1), make(chan struct{}, 1)}
	}
	config := &tls.Config{
		ServerName: "s.example", InsecureSkipVerify: true, MinVersion: tls.VersionTLS13,
		CurvePreferences: []tls.CurveID{v.group}, NextProtos: []string{v.protocol},
		ClientSessionCache: v.sessions,
	}
	if v.protocol != "h3" {
		transport := &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: v.protocol == "h2"}
		defer transport.CloseIdleConnections()
		return v.ask(transport, http.MethodGet)
	}
	// The timeout leaves time for a restart of the server.
	transport := &http3.Transport{
		TLSClientConfig: config, QUICConfig: &quic.Config{HandshakeIdleTimeout: 20 * time.Second},
	}
	defer transport.Close()
	// As in a browser, the request goes as early data if the server allows that.
	took := v.ask(transport, http3.MethodGet0RTT)
	// A browser stays for a while, and so gets the next session, which follows an early answer.
	if v.resumes {
		select {
		case <-v.sessions.arrived:
		case <-time.After(time.Second):
		}
	}
	return took
}

func (v *visitor) ask(transport http.RoundTripper, method string) time.Duration {
	request, _ := http.NewRequest(method, "https://127.0.0.1:"+v.port+"/promo", nil)
	request.Host = "s.example"
	request.Header.Set("User-Agent", "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36")
	request.Header.Set("Accept", "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8")
	request.Header.Set("Accept-Language", "en-GB,en;q=0.9")
	began := time.Now()
	response, err := transport.RoundTrip(request)
	if errors.Is(err, quic.Err0RTTRejected) {
		v.sessions = nil
		return time.Since(began) + v.visit()
	}
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()
	io.Copy(io.Discard, response.Body)
	major := map[string]int{"http/1.1": 1, "h2": 2, "h3": 3}[v.protocol]
	if response.StatusCode != 302 || response.ProtoMajor != major {
		log.Fatalf("wrong answer: %s %s", response.Proto, response.Status)
	}
	return time.Since(began)
}
