package app

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"
)

// A pod of the app has ControlPort, and PortsEach backends for each protocol.
const (
	ControlPort = 7999
	PortsEach   = 50
)

// FirstPort is the port of each protocol's first backend.
var FirstPort = map[Protocol]int{HTTP: 8000, GRPC: 8100, TCP: 8200}

// Command is something that a pod of the app can be asked to do.
type Command[In, Out any] string

// None is the input or the output of a command that has none.
type None struct{}

// PortFault is a fault for the backend on a port.
type PortFault struct {
	Port  int
	Fault Fault
}

// The commands of every pod. A run is known by the number that StartLoad returns.
const (
	SetFault  Command[PortFault, None] = "set-fault"
	TakeHits  Command[int, int]        = "take-hits"
	DoLoad    Command[Load, Tally]     = "do-load"
	StartLoad Command[Load, int]       = "start-load"
	PeekLoad  Command[int, Tally]      = "peek-load"
	StopLoad  Command[int, Tally]      = "stop-load"
	// SinceSIGTERM gives zero until the signal has come.
	SinceSIGTERM Command[None, time.Duration] = "since-sigterm"
)

// Commands for a pod with NET_ADMIN. They act on its own connections to a port.
const (
	// DropAll drops their packets, so that neither end hears of it.
	DropAll Command[uint16, None] = "drop-all"
	// DropOld lets connections that are made from now on through again.
	DropOld Command[uint16, None] = "drop-old"
)

// Commands for a root pod in the node's process namespace. Containers are known by their ID.
const (
	Kill           Command[string, None]    = "kill"
	LimitFiles     Command[FileLimit, None] = "limit-files"
	PauseAPIServer Command[Pause, None]     = "pause-api-server"
)

// FileLimit is a limit on the descriptors of a container's process.
type FileLimit struct {
	Container string
	Files     uint64
}

// Pause stops the API server that advertises Address, a second after it is asked for.
type Pause struct {
	Address string
	For     time.Duration
}

// Handle serves the command.
func (c Command[In, Out]) Handle(mux *http.ServeMux, do func(context.Context, In) (Out, error)) {
	mux.HandleFunc("POST /"+string(c), func(w http.ResponseWriter, r *http.Request) {
		var (
			in  In
			out Out
		)
		err := json.NewDecoder(r.Body).Decode(&in)
		if err == nil {
			out, err = do(r.Context(), in)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(w).Encode(out)
	})
}

// Send gives the command to the pod whose control port is at the URL.
func (c Command[In, Out]) Send(ctx context.Context, client *http.Client, url string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/"+string(c), bytes.NewReader(body))
	if err != nil {
		return out, err
	}
	response, err := client.Do(request)
	if err != nil {
		return out, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		return out, fmt.Errorf("%s: %s: %s", c, response.Status, text)
	}
	err = json.NewDecoder(response.Body).Decode(&out)
	return out, err
}
