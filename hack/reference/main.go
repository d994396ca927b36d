// Command reference prints the policy reference. The text and the limits come from the CRD on standard input,
// and the order of the fields from the Go types.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/fusebox-dev/fusebox/api/v1alpha1"
)

const introduction = `<!-- Code generated from api/v1alpha1 by "make manifests". DO NOT EDIT. -->

# Policy reference

A CircuitBreakerPolicy has the API version ´fusebox.dev/v1alpha1´ and the short names ´circuitbreakers´, ´circuitbreaker´ and ´cb´. Only ´spec.targetRef.name´ is required. ´kubectl explain circuitbreakers.spec´ shows the same text, and [Policies](policies.md) tells how the fields work together.

A duration is a number with the unit ´ms´, ´s´, ´m´ or ´h´, such as ´250ms´ or ´1h30m´, up to ´168h´.
`

type schema = apiextensionsv1.JSONSchemaProps

// field is one field of the policy, at a path below its section.
type field struct {
	schema
	path     string
	goType   reflect.Type
	required bool
}

func main() {
	var crd apiextensionsv1.CustomResourceDefinition
	document, err := io.ReadAll(os.Stdin)
	if err == nil {
		err = yaml.Unmarshal(document, &crd)
	}
	if err != nil {
		log.Fatal(err)
	}
	root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties
	spec := field{schema: root["spec"], goType: reflect.TypeFor[v1alpha1.PolicySpec]()}
	spec.Description = ""
	var simple, groups []field
	for _, f := range spec.children(true) {
		if len(f.children(false)) == 0 {
			simple = append(simple, f)
		} else {
			groups = append(groups, f)
		}
	}
	fmt.Print(strings.ReplaceAll(introduction, "´", "`"))
	section("spec", spec, simple)
	for _, group := range groups {
		title := "spec." + group.path
		group.path = ""
		section(title, group, group.descendants())
	}
	status := field{schema: root["status"], goType: reflect.TypeFor[v1alpha1.PolicyStatus]()}
	section("status", status, status.descendants())
}

// children leaves out Kubernetes' own types, and the embedded Rules unless asked: a route's are those of spec.
func (f field) children(embedded bool) (fields []field) {
	t, s, prefix := f.goType, f.schema, f.path
	if t.Kind() == reflect.Slice {
		t, s, prefix = t.Elem(), *s.Items.Schema, prefix+"[]"
	}
	if t.Kind() != reflect.Struct || t.PkgPath() != reflect.TypeFor[v1alpha1.Rules]().PkgPath() {
		return nil
	}
	for _, goField := range reflect.VisibleFields(t) {
		if goField.Anonymous || (len(goField.Index) > 1 && !embedded) {
			continue
		}
		name, _, _ := strings.Cut(goField.Tag.Get("json"), ",")
		child := field{s.Properties[name], strings.TrimPrefix(prefix+"."+name, "."), goField.Type, slices.Contains(s.Required, name)}
		if child.goType.Kind() == reflect.Pointer {
			child.goType = child.goType.Elem()
		}
		fields = append(fields, child)
	}
	return fields
}

func (f field) descendants() (fields []field) {
	for _, child := range f.children(false) {
		fields = append(append(fields, child), child.descendants()...)
	}
	return fields
}

var defaultSentence = regexp.MustCompile(`^(.*?) ?(?:Default: (.*)\.)?$`)

func section(title string, group field, fields []field) {
	fmt.Printf("\n## %s\n\n", title)
	if description := oneLine(group.Description); group.MaxItems != nil {
		fmt.Printf("%s There may be up to %d.\n\n", description, *group.MaxItems)
	} else if description != "" {
		fmt.Print(description, "\n\n")
	}
	if title == "status" {
		fmt.Print("| Field | Meaning |\n|---|---|\n")
		for _, f := range fields {
			fmt.Printf("| `%s` | %s |\n", f.path, oneLine(f.Description))
		}
		return
	}
	fmt.Print("| Field | Values | Default | Meaning |\n|---|---|---|---|\n")
	for _, f := range fields {
		parts := defaultSentence.FindStringSubmatch(oneLine(f.Description))
		if f.required {
			parts[2] = "required"
		}
		fmt.Printf("| `%s` | %s | %s | %s |\n", f.path, values(f.schema, f.goType), parts[2], parts[1])
	}
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

var typeNames = map[reflect.Type]string{
	reflect.TypeFor[v1alpha1.Duration]():  "duration",
	reflect.TypeFor[v1alpha1.Timestamp](): "RFC 3339 time",
	reflect.TypeFor[v1alpha1.GRPCCode]():  "gRPC code name",
	reflect.TypeFor[bool]():               "`true`, `false`",
}

func values(s schema, t reflect.Type) string {
	switch {
	case typeNames[t] != "":
		return typeNames[t]
	case s.XIntOrString:
		return "number or text"
	case len(s.Enum) > 0:
		names := make([]string, len(s.Enum))
		for i, value := range s.Enum {
			names[i] = strings.ReplaceAll(string(value.Raw), `"`, "`")
		}
		return strings.Join(names, ", ")
	case s.Minimum != nil:
		return fmt.Sprintf("%.0f to %.0f", *s.Minimum, *s.Maximum)
	case s.MaxLength != nil:
		return fmt.Sprintf("up to %d characters", *s.MaxLength)
	case s.MaxItems != nil:
		return strings.TrimSuffix(fmt.Sprintf("list of up to %d: %s", *s.MaxItems, values(*s.Items.Schema, t.Elem())), ": ")
	case s.MaxProperties != nil:
		return fmt.Sprintf("map of up to %d, each %s", *s.MaxProperties, values(*s.AdditionalProperties.Schema, t.Elem()))
	default:
		return ""
	}
}
