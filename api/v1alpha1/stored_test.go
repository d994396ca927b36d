package v1alpha1_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

func TestAStoredPolicySurvivesAGoClientWhole(t *testing.T) {
	stored := manifest(t, read(t, "testdata/every-field.yaml"))
	want := stored.DeepCopy().Object["spec"]
	if err := cluster.Create(t.Context(), stored, client.FieldValidation("Strict")); err != nil {
		t.Fatal(err)
	}
	key := client.ObjectKeyFromObject(stored)
	var policy v1alpha1.CircuitBreakerPolicy
	if err := cluster.Get(t.Context(), key, &policy); err != nil {
		t.Fatal(err)
	}
	if err := cluster.Update(t.Context(), policy.DeepCopy()); err != nil {
		t.Fatal(err)
	}
	if err := cluster.Get(t.Context(), key, stored); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, stored.Object["spec"]); diff != "" {
		t.Errorf("spec changed (-want +got):\n%s", diff)
	}
	if err := cluster.Delete(t.Context(), stored); err != nil {
		t.Fatal(err)
	}
}

func TestTheStoredPolicyHasEveryField(t *testing.T) {
	// A route and spec share their rules, so a field in either place counts.
	shared := func(path string) string { return strings.Replace(path, ".routes[]", "", 1) }
	present := map[string]bool{}
	var collect func(path string, value any)
	collect = func(path string, value any) {
		present[shared(path)] = true
		switch value := value.(type) {
		case map[string]any:
			for name, field := range value {
				collect(path+"."+name, field)
			}
		case []any:
			for _, item := range value {
				collect(path+"[]", item)
			}
		}
	}
	collect("spec", manifest(t, read(t, "testdata/every-field.yaml")).Object["spec"])
	walkSpec(t, func(path string, _ *apiextensionsv1.JSONSchemaProps) {
		if !strings.HasSuffix(path, "[]") && !present[shared(path)] {
			t.Errorf("add %s to testdata/every-field.yaml", path)
		}
	})
}
