package proxy

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/exeat/exeat/internal/protocol/wire"
	"github.com/exeat/exeat/proxy/internal/failure"
	"github.com/exeat/exeat/proxy/internal/forward"
	"github.com/exeat/exeat/proxy/internal/headers"
	"github.com/exeat/exeat/proxy/internal/http1"
	"github.com/exeat/exeat/proxy/internal/redirect"
	"github.com/exeat/exeat/rules"
)

// An exchange is one request and its response.
type exchange struct {
	attempt
	w        http.ResponseWriter
	r        *http.Request
	spelling http1.Spelling // of r's headers
	body     requestBody
	memory   requestMemory // what it has reserved of the task's share
	// isLookup marks a request of the gateway's own, which may not need a look-up itself.
	isLookup bool

	out        *http.Request  // for the origin, from the stage charge on
	response   *http.Response // the origin's, or ours in its place
	socket     io.WriteCloser // to the origin, of a WebSocket
	tunnelConn net.Conn       // the tunnel after a CONNECT, still to be served
	// isAborted says that the response is incomplete, and that the client must be able to see that.
	isAborted bool
	// learning is set if the request passes only because the policy is in learning mode. It never changes
	// once the request is judged.
	learning bool

	// message is what a protocol's reader has kept of the request, if anything. If only the start of the
	// body has been read, head is the same value.
	message wire.Message
	head    wire.Head
	// decoded is the body's size without compression, if that is known.
	decoded int64
	model   *modelCall // nil unless it is metered
}

// forward admits a request, sends it, and passes the response on. An error means that nothing was sent.
func (x *exchange) forward() error {
	defer x.closeStream()
	defer x.body.stopSilenceTimer()
	if err := x.admit(x); err != nil {
		return err
	}
	defer x.recordForwarded()
	x.excerptRequest()
	if x.model != nil {
		defer x.model.close()
	}
	if x.event.Request.WebSocket {
		response := x.respond(x.out)
		if response.StatusCode == http.StatusSwitchingProtocols {
			// A WebSocket may be idle for as long as its two ends like.
			x.body.stopSilenceTimer()
			x.upgrade(response)
			return nil
		}
	}
	var result forward.Result
	if x.client.explicit != nil {
		result = x.client.proxy.forwarder.Relay(x.w, x.out, x.respond)
	} else {
		result = x.client.proxy.forwarder.Copy(x.w, x.respond(x.out))
	}
	x.event.Received = result.Bytes
	isCut := result.ReadErr != nil || result.WriteErr != nil
	if isCut && x.failure.Reason == "" {
		x.noteTruncation(result.ReadErr)
	}
	// A client that has hung up, even if it has only closed its sending half, gets no answer.
	x.isAborted = isCut || x.hasClientLeft
	return nil
}

// charge builds the request for the origin, and charges the task for it.
func (x *exchange) charge() (err error) {
	x.out, err = x.outbound(x.stream.ctx)
	if err != nil {
		return err
	}
	if err := x.stream.openMeter(&x.event, x.firstBytes(x.out)); err != nil {
		return err
	}
	x.out, err = x.prepareModelCall(x.out)
	if err != nil {
		return err
	}
	// The next stage may read the body, to sign it.
	x.body.meter(x.stream)
	x.body.startSilenceTimer()
	x.askForReadable(x.out.Header)
	return nil
}

// lease has the task add the service's credential to the outgoing request.
func (x *exchange) lease() (err error) {
	x.event.Credential, err = x.session.task.Inject(x.event.Verdict.Service, x.event.Request.Destination, x.out)
	if err != nil && x.body.hasStalled() {
		return unfinished()
	}
	if err != nil {
		return err
	}
	return x.leaseCertificate()
}

// respond returns the origin's response, or a refusal in its place. It contacts the origin only on its
// first call.
func (x *exchange) respond(out *http.Request) *http.Response {
	if x.response != nil {
		return x.response
	}
	response, err := x.fetch(out)
	if err != nil {
		x.fail(err)
		response = x.refusalResponse(&x.failure)
	} else {
		x.excerptResponse(response)
		x.meterResponse(response)
	}
	x.response = response
	x.event.Status = response.StatusCode
	if x.client.proxy.isDraining() {
		x.w.Header().Set("Connection", "close")
	}
	x.body.answered(response)
	return response
}

// meterResponse wraps the response's body so that its bytes, and a model's usage, are charged as they are
// read.
func (x *exchange) meterResponse(response *http.Response) {
	x.model.watch(response)
	if response.StatusCode == http.StatusSwitchingProtocols {
		return
	}
	body := x.stream.meterDownload(x.withoutDeniedEntries(response))
	response.Body = activityBody{from: body, Closer: response.Body, silence: x.body.silence}
	if x.model != nil && x.model.reserved != nil {
		response.Body = &drainingBody{ReadCloser: response.Body, stream: x.stream}
	}
}

// fetch returns the origin's response, fit for the sandbox to see.
func (x *exchange) fetch(out *http.Request) (*http.Response, error) {
	request := &x.event.Request
	if task, ok := x.session.task.(LoginTask); ok && task.IsTokenRequest(request) {
		return x.fetchToken(task, out)
	}
	key := transportKey{
		service:          x.event.Verdict.Service,
		sendsOnce:        x.event.Approval.ID != "" || len(x.event.Verdict.Calls) > 0,
		isCleartextHTTP2: !request.TLS && x.r.ProtoMajor > 1,
	}
	response, err := x.send(&x.attempt, key, out)
	if err != nil {
		return nil, err
	}
	x.model.noteStatus(response.StatusCode)
	err = x.checkResponse(response)
	if err == nil {
		return response, nil
	}
	_ = response.Body.Close()
	if _, ok := errors.AsType[originalRangeError](err); ok {
		return x.fetchOriginalRange()
	}
	if x.follows() && !x.event.Redirect.Host.IsZero() {
		return x.follow(out, response)
	}
	// Without this prefix, the client would take the refusal to mean that nothing was sent.
	refusal, ok := errors.AsType[*rules.Refusal](err)
	if ok && (!onlyReads(request) || refusal.Reason == rules.AuditUnavailable) {
		refusal.Message = "the request was delivered, but its response is withheld: " + refusal.Message
	}
	return nil, err
}

// checkResponse makes a response fit for the sandbox to see, or returns why it must be withheld.
func (x *exchange) checkResponse(response *http.Response) error {
	willFollow := x.willFollow(response)
	if willFollow {
		response.Body = followedBody{response.Body}
	}
	// The response is scrubbed even if the meter refuses it.
	meterErr := responseStageError("charging", x.stream.meter.Answered())
	cleanErr := x.scrubResponse(response)
	if err := cmp.Or(meterErr, cleanErr); err != nil {
		return err
	}
	next, err := x.checkRedirect(response)
	if next != nil {
		x.event.Redirect = *next
	}
	if err != nil {
		return err
	}
	if willFollow {
		// Scrubbing has changed where the redirect leads, but has left its token in it.
		return redirect.BadLocation(x.event.Request.Host)
	}
	return x.noteUploadURLs(response)
}

// An originalRangeError is how [Task.Scrub] says that the origin has refused a range which
// [Task.Inject] changed, in a request that got no credential.
type originalRangeError interface {
	error
	WantsOriginalRange()
}

// fetchOriginalRange sends a GET again as the client made it.
func (x *exchange) fetchOriginalRange() (*http.Response, error) {
	if !onlyReads(&x.event.Request) {
		return nil, &rules.Refusal{
			Reason:  rules.ProtocolNotAllowed,
			Message: "the origin refused the request after the gateway widened its range to search for secrets",
			Hint:    "ask for a range in a plain GET, without a body",
		}
	}
	if err := x.stream.refusal(); err != nil {
		return nil, err
	}
	out, err := x.outbound(x.stream.ctx)
	if err != nil {
		return nil, err
	}
	x.askForReadable(out.Header)
	return x.fetch(out)
}

// scrubResponse refuses a response that cannot be passed on, and scrubs any other.
func (x *exchange) scrubResponse(response *http.Response) error {
	if response.StatusCode == http.StatusSwitchingProtocols {
		x.socket, _ = response.Body.(io.WriteCloser)
		if x.socket == nil || !x.event.Request.WebSocket || !rules.UpgradesToWebSocket(response.Header) {
			return &rules.Refusal{
				Reason:  rules.ProtocolNotAllowed,
				Message: "the origin switched protocols without an upgrade request",
			}
		}
	} else if response.StatusCode < http.StatusOK {
		return errors.New("the response has an interim status, not a final one")
	}
	headers.CleanResponse(response.Header)
	err := x.session.task.Scrub(x.event.Verdict.Service, x.event.Request.Destination, response)
	return responseStageError("scrubbing the response to", err)
}

// record gives the exchange's one record to its task.
func (x *exchange) record() {
	e := x.outcome()
	e.Sent += x.body.sent.Load()
	if x.hasClientLeft && e.Status == failure.StatusClientLeft {
		e.Status = 0
		e.Received = 0
	}
	if x.session == nil {
		x.client.proxy.config.RecordTaskless(e)
	} else {
		x.session.task.Record(e)
	}
}
