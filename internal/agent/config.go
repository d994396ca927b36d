package agent

import (
	"errors"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// config remembers which entries the dataplane holds, and turns the manager's deltas into its updates.
type config struct {
	// policies and services map a digest to its entry's key.
	policies, services map[uint64]string
	tooNew             map[uint64]struct{}
	// forcedOpen holds the policies with an Open override, as the manager sent them.
	forcedOpen map[string]*wire.Policy
	lifted     bool
	started    bool
}

func newConfig() *config {
	return &config{
		policies:   map[uint64]string{},
		services:   map[uint64]string{},
		tooNew:     map[uint64]struct{}{},
		forcedOpen: map[string]*wire.Policy{},
	}
}

func (c *config) digests() []uint64 {
	held := slices.AppendSeq(make([]uint64, 0, len(c.policies)+len(c.services)), maps.Keys(c.policies))
	held = slices.AppendSeq(held, maps.Keys(c.services))
	// Entries that could not be applied count too, or the manager would never drop them.
	for digest := range c.tooNew {
		if c.policies[digest] == "" && c.services[digest] == "" {
			held = append(held, digest)
		}
	}
	slices.Sort(held) // or the manager would have to, for all sidecars at once
	return held
}

func (c *config) ack() *wire.Ack {
	return &wire.Ack{TooNew: slices.Collect(maps.Keys(c.tooNew))}
}

// merge takes in the parts of one delta. The update is nil if nothing changed, and stands even beside an error.
func (c *config) merge(deltas []*wire.Delta) (*wire.Update, error) {
	update := &wire.Update{Replace: !c.started}
	changed := !c.started
	c.started = true
	gonePolicies, goneServices := map[string]struct{}{}, map[string]struct{}{}
	for _, delta := range deltas {
		changed = changed || len(delta.GetDropped())+len(delta.GetAdded()) > 0
		for _, digest := range delta.GetDropped() {
			delete(c.tooNew, digest)
			drop(c.policies, digest, gonePolicies)
			drop(c.services, digest, goneServices)
		}
	}
	if !changed {
		return nil, nil
	}
	var errs error
	for _, delta := range deltas {
		for _, entry := range delta.GetAdded() {
			errs = errors.Join(errs, c.add(entry, update))
		}
	}
	update.RemovedPolicies = unreplaced(gonePolicies, update.GetPolicies())
	update.RemovedServices = unreplaced(goneServices, update.GetServices())
	c.trackOverrides(update)
	return update, errs
}

func drop(held map[uint64]string, digest uint64, gone map[string]struct{}) {
	if key, ok := held[digest]; ok {
		delete(held, digest)
		gone[key] = struct{}{}
	}
}

func unreplaced[T interface{ GetKey() string }](gone map[string]struct{}, added []T) []string {
	for _, message := range added {
		delete(gone, message.GetKey())
	}
	return slices.Sorted(maps.Keys(gone))
}

func (c *config) add(entry *wire.Entry, update *wire.Update) (err error) {
	var known bool
	switch content := entry.GetContent().(type) {
	case *wire.Entry_Policy:
		policy := &wire.Policy{}
		if known, err = decode(content.Policy, policy); err == nil {
			known = known && wire.Override_State_name[int32(policy.GetOverride().GetState())] != ""
			c.policies[entry.GetDigest()] = policy.GetKey()
			update.Policies = append(update.Policies, policy)
		}
	case *wire.Entry_Service:
		service := &wire.Service{}
		if known, err = decode(content.Service, service); err == nil {
			known = known && !slices.ContainsFunc(service.GetPorts(), hasUnknownProtocol)
			c.services[entry.GetDigest()] = service.GetKey()
			update.Services = append(update.Services, service)
		}
	}
	if !known {
		c.tooNew[entry.GetDigest()] = struct{}{}
	}
	return err
}

// decode also tells whether every field was known: the message has shrunk if any was discarded.
func decode(encoded []byte, message proto.Message) (known bool, err error) {
	err = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, message)
	return err == nil && proto.Size(message) == len(encoded), err
}

func hasUnknownProtocol(port *wire.Port) bool {
	return wire.Protocol_name[int32(port.GetProtocol())] == ""
}

func (c *config) trackOverrides(update *wire.Update) {
	for _, key := range update.GetRemovedPolicies() {
		delete(c.forcedOpen, key)
	}
	for _, policy := range update.GetPolicies() {
		delete(c.forcedOpen, policy.GetKey())
		if policy.GetOverride().GetState() == wire.Override_STATE_OPEN {
			c.forcedOpen[policy.GetKey()] = policy
		}
	}
}

// liftOverrides returns the update that makes every Open override expire now, or nil if none is in force.
func (c *config) liftOverrides(now time.Time) *wire.Update {
	var expired []*wire.Policy
	for _, policy := range c.forcedOpen {
		if until := policy.GetOverride().GetUntil(); until == 0 || until > now.UnixMilli() {
			policy = proto.CloneOf(policy)
			policy.Override.Until = now.UnixMilli()
			expired = append(expired, policy)
		}
	}
	if len(expired) == 0 {
		return nil
	}
	c.lifted = true
	return &wire.Update{Policies: expired}
}

// restoreOverrides returns the update that undoes liftOverrides, or nil if there is nothing to undo.
func (c *config) restoreOverrides() *wire.Update {
	lifted := c.lifted
	c.lifted = false
	if !lifted || len(c.forcedOpen) == 0 {
		return nil
	}
	return &wire.Update{Policies: slices.Collect(maps.Values(c.forcedOpen))}
}
