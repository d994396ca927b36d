package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
)

// suggest turns NotFound into advice, and leaves other errors alone.
func (c *cluster) suggest(ctx context.Context, err error, kind string, key types.NamespacedName) error {
	if !apierrors.IsNotFound(err) {
		return err
	}
	problem, listing := fmt.Sprintf("there is no %s %s", kind, key.Name), "kubectl get "+strings.ToLower(kind)+"s"
	if key.Namespace != "" {
		problem, listing = problem+" in namespace "+key.Namespace, listing+" -n "+key.Namespace
	}
	names, _ := c.names(ctx, kind, key.Namespace) // without them the advice is only less exact
	near := nearest(key.Name, names)
	// People type a Deployment's name for one of its pods.
	if i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, key.Name+"-") }); near == "" && i >= 0 {
		near = names[i]
	}
	if near != "" {
		return fmt.Errorf("%s; did you mean %s?", problem, near)
	}
	return fmt.Errorf("%s; list them with `%s`", problem, listing)
}

// nearestTarget guesses what the user meant: a like name, another namespace, or a policy's name for its Service's.
// The guess can be typed as it stands by a user who is in the given namespace.
func (s *selection) nearestTarget(namespace string) string {
	var elsewhere []string
	var here []string
	for _, p := range s.others {
		target := p.Target()
		switch {
		case p.Name == s.service.Name && p.Namespace == s.service.Namespace:
			return target.Name + "." + target.Namespace
		case target.Namespace == s.service.Namespace:
			here = append(here, target.Name)
		case target.Name == s.service.Name:
			elsewhere = append(elsewhere, target.Name+"."+target.Namespace)
		}
	}
	slices.Sort(elsewhere)
	near := nearest(s.service.Name, here)
	if near != "" && s.service.Namespace != namespace {
		near += "." + s.service.Namespace
	}
	return cmp.Or(some(slices.Compact(elsewhere)), near)
}

// nearest returns the name that is fewest edits from word, if it is near enough to be a slip.
func nearest(word string, names []string) string {
	best, limit := "", 3
	for _, name := range names {
		if d := editDistance(word, name); d < limit {
			best, limit = name, d
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
