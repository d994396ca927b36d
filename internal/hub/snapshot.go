package hub

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/fusebox-dev/fusebox/internal/wire"
)

// Source is the config of one Service. It never changes.
type Source interface {
	// Policies returns every policy that Service can name.
	Policies() []*wire.Policy
	// Audience returns the same value for pods that get the same config.
	Audience(namespace string, labels map[string]string) string
	// Service returns what an audience gets, or nil if no policy applies to it.
	Service(audience string) *wire.Service
}

// scope is what decides a pod's config.
type scope struct {
	namespace string
	labels    map[string]string
}

// snapshot is all config at one moment.
type snapshot struct {
	version uint64
	// targets is sorted by key.
	targets []*target
}

// target is a Source in encoded form.
type target struct {
	key      string
	source   Source
	policies map[string]encodedPolicy
	// views maps an audience to its *view, which is made when first needed.
	views sync.Map
}

type encodedPolicy struct {
	uid    string
	routes []string
	entry  *wire.Entry
	config *wire.Policy
}

// view is what one audience gets of a target.
type view struct {
	// entries is empty, or the Service and then its policies.
	entries  []*wire.Entry
	policies []string
}

// with returns the next snapshot, in which key has the target next or none, and the target that key had before.
func (s *snapshot) with(key string, next *target) (*snapshot, *target) {
	i, found := slices.BinarySearchFunc(s.targets, key, func(t *target, key string) int { return strings.Compare(t.key, key) })
	var previous *target
	before, after := s.targets[:i], s.targets[i:]
	if found {
		previous, after = after[0], after[1:]
	}
	var middle []*target
	if next != nil {
		middle = []*target{next}
	}
	return &snapshot{version: s.version + 1, targets: slices.Concat(before, middle, after)}, previous
}

func newTarget(key string, source Source) (*target, error) {
	if source == nil {
		return nil, nil
	}
	t := &target{key: key, source: source, policies: map[string]encodedPolicy{}}
	for _, policy := range source.Policies() {
		encoded, digest, err := encode(policy)
		if err != nil {
			return nil, fmt.Errorf("encoding policy %s: %w", policy.GetKey(), err)
		}
		routes := []string{""}
		for _, route := range policy.GetRoutes() {
			routes = append(routes, route.GetName())
		}
		entry := &wire.Entry{Digest: digest, Content: &wire.Entry_Policy{Policy: encoded}}
		t.policies[policy.GetKey()] = encodedPolicy{uid: policy.GetUid(), routes: routes, entry: entry, config: policy}
	}
	return t, nil
}

// encode uses a cryptographic digest, so that no tenant can make an entry pass for another's.
func encode(message proto.Message) ([]byte, uint64, error) {
	encoded, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	sum := sha256.Sum256(encoded)
	return encoded, binary.BigEndian.Uint64(sum[:]), err
}

func (t *target) view(pod scope) *view {
	audience := t.source.Audience(pod.namespace, pod.labels)
	known, ok := t.views.Load(audience)
	if !ok {
		known, _ = t.views.LoadOrStore(audience, t.newView(t.source.Service(audience)))
	}
	return known.(*view)
}

func (t *target) newView(service *wire.Service) *view {
	if service == nil {
		return &view{}
	}
	// Encoding fails only on text that is not UTF-8, and a Service holds names and addresses.
	encoded, digest, _ := encode(service)
	v := &view{entries: []*wire.Entry{{Digest: digest, Content: &wire.Entry_Service{Service: encoded}}}}
	for _, port := range service.GetPorts() {
		if key := port.GetPolicy(); !v.has(key) {
			v.policies = append(v.policies, key)
			v.entries = append(v.entries, t.policies[key].entry)
		}
	}
	return v
}

func (v *view) has(policy string) bool {
	return slices.Contains(v.policies, policy)
}

// differing returns the targets that only a has, and those that only b has. Both are sorted by key.
func differing(a, b []*target) (onlyA, onlyB []*target) {
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0] == b[0]:
			a, b = a[1:], b[1:]
		case a[0].key <= b[0].key:
			onlyA, a = append(onlyA, a[0]), a[1:]
		default:
			onlyB, b = append(onlyB, b[0]), b[1:]
		}
	}
	return append(onlyA, a...), append(onlyB, b...)
}

// digests lists what a pod holds of the targets.
func digests(targets []*target, pod scope) []uint64 {
	var held []uint64
	for _, t := range targets {
		for _, entry := range t.view(pod).entries {
			held = append(held, entry.GetDigest())
		}
	}
	return held
}

// difference returns the delta that takes a pod from the held digests to what it should hold of the targets.
// It sorts held.
func difference(held []uint64, targets []*target, pod scope) *wire.Delta {
	slices.Sort(held)
	wanted := make([]bool, len(held))
	delta := &wire.Delta{}
	for _, t := range targets {
		for _, entry := range t.view(pod).entries {
			if i, ok := slices.BinarySearch(held, entry.GetDigest()); ok {
				wanted[i] = true
			} else {
				delta.Added = append(delta.Added, entry)
			}
		}
	}
	for i, digest := range held {
		if !wanted[i] {
			delta.Dropped = append(delta.Dropped, digest)
		}
	}
	return delta
}

// chunkSize bounds the memory that one sidecar's first config takes while it is on its way.
const chunkSize = 16<<10 - 512

// split cuts a delta into messages of about chunkSize, or of one entry if that is larger.
func split(delta *wire.Delta) []*wire.Delta {
	last := &wire.Delta{Dropped: delta.GetDropped()}
	parts := []*wire.Delta{last}
	size := 8 * len(delta.GetDropped())
	added, first := delta.GetAdded(), 0
	for i, entry := range added {
		entrySize := 16 + len(entry.GetPolicy()) + len(entry.GetService())
		if size > 0 && size+entrySize > chunkSize {
			last.More = true
			last, size, first = &wire.Delta{}, 0, i
			parts = append(parts, last)
		}
		last.Added = added[first : i+1]
		size += entrySize
	}
	return parts
}
