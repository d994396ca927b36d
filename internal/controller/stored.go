package controller

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

// NewScheme returns the manager's scheme, in which a policy always decodes.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypeWithName(v1alpha1.GroupVersion.WithKind(v1alpha1.Kind), &storedPolicy{})
	scheme.AddKnownTypeWithName(v1alpha1.GroupVersion.WithKind(v1alpha1.Kind+"List"), &storedPolicyList{})
	metav1.AddToGroupVersion(scheme, v1alpha1.GroupVersion)
	return scheme
}

// storedPolicy is a policy as the API server holds it. One that was stored under another schema may not fit the Go
// type, and its error would fail the whole list or watch, and so stall every other policy.
type storedPolicy struct {
	v1alpha1.CircuitBreakerPolicy `json:",inline"`
	// undecodable is set if the spec does not fit, which is then empty.
	undecodable error
}

type storedPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []storedPolicy `json:"items"`
}

func (p *storedPolicy) UnmarshalJSON(data []byte) error {
	var parts struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta `json:"metadata"`
		Spec            json.RawMessage   `json:"spec"`
		Status          json.RawMessage   `json:"status"`
	}
	if err := utiljson.Unmarshal(data, &parts); err != nil {
		return err
	}
	p.CircuitBreakerPolicy = v1alpha1.CircuitBreakerPolicy{TypeMeta: parts.TypeMeta, ObjectMeta: parts.Metadata}
	if p.undecodable = utiljson.Unmarshal(parts.Spec, &p.Spec); p.undecodable != nil {
		p.Spec = v1alpha1.PolicySpec{}
	}
	if utiljson.Unmarshal(parts.Status, &p.Status) != nil {
		p.Status = v1alpha1.PolicyStatus{} // the next write replaces it
	}
	return nil
}

func (p *storedPolicy) DeepCopyObject() runtime.Object {
	return p.deepCopy()
}

func (p *storedPolicy) deepCopy() *storedPolicy {
	return &storedPolicy{CircuitBreakerPolicy: *p.DeepCopy(), undecodable: p.undecodable}
}

func (l *storedPolicyList) DeepCopyObject() runtime.Object {
	out := &storedPolicyList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].deepCopy())
	}
	return out
}
