package guard

import (
	"testing"
	"time"

	"github.com/fusebox-dev/fusebox/internal/wire"
	"github.com/fusebox-dev/fusebox/internal/wire/wiretest"
)

func TestASlowDependencyHoldsAtMostMaxConcurrentCalls(t *testing.T) {
	w := newWorld(t, bulkhead(10, 20))
	other, service := wiretest.Policy(), wiretest.Service(backupIP)
	other.Key, service.Key, service.Ports[0].Policy = "shop/stock", "shop/stock", "shop/stock"
	w.Apply(wiretest.Update(other, service))

	for range 100 {
		w.get("/").connect()
	}
	r := w.figures()
	equal(t, "active, queued and rejected", []int{r.Active, r.Queued, int(r.Rejected[ReasonBulkhead])}, []int{10, 20, 70})
	w.start(w.Captured(backupIP), Request{}).respond(200).want(200)

	w.wait(time.Second)
	r = w.figures()
	equal(t, "the same after maxWait", []int{r.Active, r.Queued, int(r.Rejected[ReasonBulkhead])}, []int{10, 0, 90})
	w.wantWindow(0, 0)
}

func TestTheQueueMovesInOrderAndALeaverFreesItsPlace(t *testing.T) {
	w := newWorld(t, bulkhead(1, 2))
	running, leaver, second := w.get("/"), w.get("/"), w.get("/")
	w.get("/").want(503, "Fusebox-Reason", "bulkhead", "Fusebox-Sent", "false")
	leaver.cancel()
	third := w.get("/")
	running.respond(200)
	equal(t, "attempts", []int{len(leaver.sends), len(second.sends), len(third.sends)}, []int{0, 1, 0})
	second.respond(200)
	third.respond(200).want(200)
}

func TestAnOpeningBreakerEmptiesTheQueue(t *testing.T) {
	w := newWorld(t, bulkhead(1, 1))
	w.calls(19, 500)
	running, waiting := w.get("/"), w.get("/")
	running.head(500)
	w.wait(0)
	waiting.want(503, "Fusebox-Reason", "open")
}

func TestARaisedLimitOrADeletedPolicyLetsTheQueueGo(t *testing.T) {
	w := newWorld(t, bulkhead(1, 2))
	_, second, third := w.get("/"), w.get("/"), w.get("/")
	w.edit(bulkhead(2, 2))
	equal(t, "attempts", []int{len(second.sends), len(third.sends)}, []int{1, 0})
	w.Apply(&wire.Update{Replace: true})
	equal(t, "the destination", third.respond(200).want(200).to(), clusterIP)
}

func TestAQueuedCallKeepsItsTLSWhenItsRouteIsDropped(t *testing.T) {
	w := newWorld(t, bulkhead(1, 1), reportsRoute, func(p *wire.Policy) { p.Tls = &wire.Tls{ServerName: "payments"} })
	running, waiting := w.get("/reports"), w.get("/reports")
	w.edit(func(p *wire.Policy) { p.Routes = nil })
	running.respond(200)
	equal(t, "it goes in the clear", waiting.sends[0].TLS == nil, false)
}
