package v1alpha1_test

import (
	"cmp"
	"regexp"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/internal/controller/resolve"
)

// The comments become `kubectl explain` and the reference, so they must not drift from the controller.
func TestStatedDefaultsAreTheControllers(t *testing.T) {
	policy, err := submit(t, `fleet: {}, retry: {}, bulkhead: {maxConcurrent: 1}, fallback: {cache: {}},
		thresholds: {slowCalls: {longerThan: 1s}}, tls: {originate: true, caConfigMapRef: {name: ca}}`)
	if err != nil {
		t.Fatal(err)
	}
	spec := resolve.Effective(policy.Spec)
	spec.Timeouts.Response = cmp.Or(spec.Timeouts.Response, resolve.DefaultResponseTimeout)
	var effective map[string]any
	if encoded, err := yaml.Marshal(spec); err != nil || yaml.Unmarshal(encoded, &effective) != nil {
		t.Fatal(err)
	}
	statement, compared := regexp.MustCompile("Default:\\s`([^`]+)`"), 0
	walkSpec(t, func(path string, schema *apiextensionsv1.JSONSchemaProps) {
		got, found, _ := unstructured.NestedFieldNoCopy(effective, strings.Split(path, ".")[1:]...)
		if stated := statement.FindStringSubmatch(schema.Description); stated != nil && found {
			var want any
			if err := yaml.Unmarshal([]byte(stated[1]), &want); err != nil || !gocmp.Equal(want, got) {
				t.Errorf("%s: the comment says %s, and the controller %v", path, stated[1], got)
			}
			compared++
		}
	})
	if compared < 30 {
		t.Errorf("only %d defaults were compared", compared)
	}
}
