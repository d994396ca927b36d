package v1alpha1_test

import (
	"bytes"
	"log"
	"os"
	"os/exec"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
	"github.com/fusebox-dev/fusebox/internal/testenv"
)

var (
	env     *testenv.Env
	cluster client.Client
)

func TestMain(m *testing.M) {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		log.Fatal(err)
	}
	var err error
	if env, err = testenv.Start(); err != nil {
		log.Fatal(err)
	}
	defer env.Stop() //nolint:errcheck // The tests' verdict stands either way.
	if cluster, err = client.New(env.Config, client.Options{Scheme: scheme}); err != nil {
		log.Panic(err)
	}
	m.Run()
}

// manifest decodes YAML without the Go types, so that it can hold what they cannot.
func manifest(t *testing.T, text []byte) *unstructured.Unstructured {
	t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.UnmarshalStrict(text, object); err != nil {
		t.Fatal(err)
	}
	object.SetNamespace("default")
	return object
}

// submit asks the API server whether it would store a policy with these fields of spec, given in YAML's flow style.
// A targetRef is added unless they have one.
func submit(t *testing.T, fields string) (*v1alpha1.CircuitBreakerPolicy, error) {
	t.Helper()
	if !strings.Contains(fields, "targetRef") {
		fields = "targetRef: {name: payments}, " + fields
	}
	object := manifest(t, []byte("{apiVersion: fusebox.dev/v1alpha1, kind: CircuitBreakerPolicy, metadata: {name: p}, spec: {"+fields+"}}"))
	if err := cluster.Create(t.Context(), object, client.DryRunAll, client.FieldValidation("Strict")); err != nil {
		return nil, err
	}
	policy := &v1alpha1.CircuitBreakerPolicy{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, policy, true); err != nil {
		t.Fatalf("the API server accepted %s, which Go cannot decode: %v", fields, err)
	}
	return policy, nil
}

// apply runs a real `kubectl apply` as a dry run, and returns the stored specs or the error text.
func apply(t *testing.T, text []byte) (string, error) {
	t.Helper()
	command := exec.CommandContext(t.Context(), env.Kubectl, "--kubeconfig", env.Kubeconfig, "--cache-dir", env.Kubeconfig+".cache",
		"apply", "--dry-run=server", "-f", "-", "-o", "jsonpath={..spec}")
	command.Stdin = bytes.NewReader(text)
	output, err := command.CombinedOutput()
	return string(output), err
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// walkSpec visits the schema of spec and of each field below it. Items and map values have the path suffix "[]".
func walkSpec(t *testing.T, visit func(path string, schema *apiextensionsv1.JSONSchemaProps)) {
	t.Helper()
	var crd apiextensionsv1.CustomResourceDefinition
	if err := yaml.Unmarshal(read(t, testenv.Path("config", "crd", "bases", "fusebox.dev_circuitbreakerpolicies.yaml")), &crd); err != nil {
		t.Fatal(err)
	}
	var walk func(path string, schema apiextensionsv1.JSONSchemaProps)
	walk = func(path string, schema apiextensionsv1.JSONSchemaProps) {
		visit(path, &schema)
		for name, field := range schema.Properties {
			walk(path+"."+name, field)
		}
		if schema.Items != nil {
			walk(path+"[]", *schema.Items.Schema)
		}
		if schema.AdditionalProperties != nil {
			walk(path+"[]", *schema.AdditionalProperties.Schema)
		}
	}
	walk("spec", crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"])
}
