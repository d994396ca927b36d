package v1alpha1_test

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

// Each generator straddles the border of what is valid.
func TestWhateverIsAcceptedParses(t *testing.T) {
	for _, c := range []struct {
		format, near string
		parse        func(*v1alpha1.PolicySpec) error
	}{
		{"timeouts: {connect: %q}", `[-+]?([0-9]{1,7}(\.[0-9]{0,3})?(ms|s|m|h|d|us)){1,2}`, func(s *v1alpha1.PolicySpec) error {
			_, err := s.Timeouts.Connect.Parse()
			return err
		}},
		{"override: {state: Open, until: %q}", `203[0-9]-[01][0-3]-[0-3][0-9]T[0-2][0-4]:[0-6]0:[0-6]0(\.[0-9])?(Z|z|[-+][0-2][0-5]:[036]0)`, func(s *v1alpha1.PolicySpec) error {
			_, err := s.Override.Until.Parse()
			return err
		}},
		{"failures: {httpStatuses: [%s]}", `[1-6][0-9][0-9x](-[0-6][0-9]{1,2})?`, func(s *v1alpha1.PolicySpec) error {
			_, _, err := v1alpha1.ParseStatusRange(s.Failures.HTTPStatuses[0])
			return err
		}},
		{"callers: {matchLabels: {%s}}", `"([a-cA.-]{1,3}/)?[a-cA_.-]{1,3}": "[a-cA_-]{0,3}"`, func(s *v1alpha1.PolicySpec) error {
			_, err := s.Callers.Selector()
			return err
		}},
	} {
		const tries = 100
		accepted := 0
		for seed := range tries {
			spec := fmt.Sprintf(c.format, rapid.StringMatching(c.near).Example(seed))
			policy, err := submit(t, spec)
			if err != nil {
				continue
			}
			accepted++
			if err := c.parse(&policy.Spec); err != nil {
				t.Errorf("%s was accepted, but %v", spec, err)
			}
		}
		if accepted == 0 || accepted == tries {
			t.Errorf("%s: %d of %d were accepted, so the border was not tested", c.format, accepted, tries)
		}
	}
}

func TestGRPCCodesHaveTheirStandardNumbers(t *testing.T) {
	seen := 0
	walkSpec(t, func(path string, schema *apiextensionsv1.JSONSchemaProps) {
		if path != "spec.failures.grpcCodes[]" {
			return
		}
		for _, quoted := range schema.Enum {
			var want codes.Code
			if err := want.UnmarshalJSON(quoted.Raw); err != nil {
				t.Fatal(err)
			}
			if got, err := v1alpha1.GRPCCode(quoted.Raw[1 : len(quoted.Raw)-1]).Parse(); err != nil || got != uint32(want) {
				t.Errorf("%s: got %d, %v; want %d", quoted.Raw, got, err, want)
			}
			seen++
		}
	})
	if seen != 17 {
		t.Errorf("the schema has %d codes, want 17", seen)
	}
}

func TestParseStatusRange(t *testing.T) {
	for item, want := range map[intstr.IntOrString][2]uint32{
		intstr.FromInt32(429):        {429, 429},
		intstr.FromString("429"):     {429, 429},
		intstr.FromString("500-599"): {500, 599},
		intstr.FromString("504-502"): {502, 504},
		intstr.FromString("5xx"):     {},
		intstr.FromString("500-"):    {},
		intstr.FromInt32(-500):       {},
		intstr.FromInt32(600):        {},
	} {
		first, last, err := v1alpha1.ParseStatusRange(item)
		if got := [2]uint32{first, last}; got != want || (err != nil) != (want[0] == 0) {
			t.Errorf("%s: got %v, %v; want %v", item.String(), got, err, want)
		}
	}
}

func TestSelector(t *testing.T) {
	web := labels.Set{"app": "orders", "tier": "web"}
	for spec, want := range map[string]bool{
		"":                                      true,
		"callers: {}":                           true,
		"callers: {matchLabels: {app: orders}}": true,
		"callers: {matchLabels: {app: batch}}":  false,
		"callers: {matchLabels: {app: orders}, matchExpressions: [{key: tier, operator: NotIn, values: [web]}]}": false,
	} {
		policy, err := submit(t, spec)
		if err != nil {
			t.Fatal(err)
		}
		if selector, err := policy.Spec.Callers.Selector(); err != nil || selector.Matches(web) != want {
			t.Errorf("%s: got %v, %v; want a match to be %v", spec, selector, err, want)
		}
	}
}
