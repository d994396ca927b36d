{{- /*
The CRD is a template, not a file in crds/, so that upgrades update it and uninstalling deletes it.
Deleting it deletes the policies, which is what tells sidecars to let all traffic pass.
*/}}
{{ .Files.Get "files/crd.yaml" }}
{{ .Files.Get "files/role.yaml" | replace "namespace: fusebox-system" (printf "namespace: %q" .Release.Namespace) }}
