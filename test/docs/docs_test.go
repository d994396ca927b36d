// Package docs tests the manual: its manifests apply, its links lead somewhere, and its commands exist.
package docs

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/fusebox-dev/fusebox/internal/plugin"
	"github.com/fusebox-dev/fusebox/internal/testenv"
)

var (
	// A manifest is a YAML block, or a here-document that a shell block gives to kubectl.
	yamlBlock    = regexp.MustCompile("(?ms)^```ya?ml\n(.*?)^```")
	hereDocument = regexp.MustCompile(`(?ms)kubectl [^\n]*<<'?EOF'?\n(.*?)^EOF$`)
	codeBlock    = regexp.MustCompile("(?ms)^```.*?^```")
	namespace    = regexp.MustCompile(`namespace: ([-a-z0-9]+)`)
	link         = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor  = regexp.MustCompile(`[^-a-z0-9_ ]`)
	pluginLine   = regexp.MustCompile("kubectl fusebox ([^`#|\n]+)")
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages(t *testing.T) []string {
	t.Helper()
	paths, _ := filepath.Glob(testenv.Path("docs", "*.md"))
	top, _ := filepath.Glob(testenv.Path("*.md"))
	if len(paths) == 0 {
		t.Fatal("there are no pages")
	}
	return append(paths, top...)
}

func TestEveryManifestApplies(t *testing.T) {
	env, err := testenv.Start()
	if err != nil {
		t.Fatal(err)
	}
	defer env.Stop() //nolint:errcheck // The test's verdict stands either way.
	kubectl := func(page, stdin string, args ...string) {
		command := exec.CommandContext(t.Context(), env.Kubectl, append(args, "--kubeconfig", env.Kubeconfig, "--cache-dir", env.Kubeconfig+".cache")...)
		command.Stdin = strings.NewReader(stdin)
		if out, err := command.CombinedOutput(); err != nil || bytes.Contains(out, []byte("Warning")) {
			t.Errorf("%s: %v\n%s", filepath.Base(page), err, out)
		}
	}
	namespaces, applied := map[string]bool{"default": true}, 0
	for _, page := range pages(t) {
		text := read(t, page)
		var manifests []string
		for _, block := range slices.Concat(yamlBlock.FindAllStringSubmatch(text, -1), hereDocument.FindAllStringSubmatch(text, -1)) {
			manifests = append(manifests, whole(block[1]))
		}
		if applied += len(manifests); len(manifests) == 0 {
			continue
		}
		stream := strings.Join(manifests, "---\n")
		for _, name := range namespace.FindAllStringSubmatch(stream, -1) {
			if !namespaces[name[1]] {
				namespaces[name[1]] = true
				kubectl(page, "", "create", "namespace", name[1])
			}
		}
		kubectl(page, stream, "apply", "--dry-run=server", "-f", "-")
	}
	if applied < 5 {
		t.Errorf("found only %d manifests", applied)
	}
}

// whole completes an excerpt that shows only a policy's spec, or only some of its fields.
func whole(block string) string {
	const head = "apiVersion: fusebox.dev/v1alpha1\nkind: CircuitBreakerPolicy\nmetadata: {name: excerpt}\nspec:\n"
	if strings.Contains(block, "apiVersion:") {
		return block
	}
	fields := strings.TrimPrefix(block, "spec:\n")
	if !strings.HasPrefix(fields, "  ") {
		fields = regexp.MustCompile(`(?m)^(.)`).ReplaceAllString(fields, "  $1")
	}
	if !strings.Contains(fields, "targetRef:") {
		fields += "  targetRef: {name: excerpt}\n"
	}
	return head + fields
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range pages(t) {
		for _, parts := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(read(t, page), ""), -1) {
			target := page
			if parts[1] != "" {
				target = filepath.Join(filepath.Dir(page), parts[1])
			}
			if _, err := os.Stat(target); err != nil || (parts[2] != "" && !slices.Contains(anchors(read(t, target)), parts[2])) {
				t.Errorf("%s: %s leads nowhere", filepath.Base(page), parts[0][1:])
			}
		}
	}
}

func anchors(text string) (names []string) {
	for _, title := range heading.FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-"))
	}
	return names
}

// With --help a command parses its flags, and stops before it looks for a cluster.
func TestPluginCommandsAndFlagsExist(t *testing.T) {
	for _, page := range pages(t) {
		for _, line := range pluginLine.FindAllStringSubmatch(read(t, page), -1) {
			var out bytes.Buffer
			args := strings.Fields(line[1])
			code := plugin.Run(t.Context(), append([]string{args[0], "--help"}, args[1:]...), genericiooptions.IOStreams{Out: &out, ErrOut: &out})
			if code != 0 || (!strings.HasPrefix(args[0], "-") && !strings.Contains(out.String(), "kubectl fusebox "+args[0])) {
				t.Errorf("%s: %s: %.200s", filepath.Base(page), line[0], &out)
			}
		}
	}
}
