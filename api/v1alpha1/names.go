package v1alpha1

// LabelInject opts a namespace or a pod in. InjectDisabled on a pod wins over its namespace.
const (
	LabelInject    = "fusebox.dev/inject"
	InjectEnabled  = "enabled"
	InjectDisabled = "disabled"
)

// AnnotationCapture, on a pod or its namespace, chooses how calls reach the sidecar.
const (
	AnnotationCapture = "fusebox.dev/capture"
	CaptureNftables   = "nftables"
	CaptureProxyEnv   = "proxy-env"
)

// Annotations on a pod that keep traffic away from the sidecar. Each is a comma-separated list.
const (
	AnnotationExcludePorts = "fusebox.dev/exclude-ports"
	AnnotationExcludeCIDRs = "fusebox.dev/exclude-cidrs"
)

// Annotations on a pod that set the sidecar's resources. Each is a quantity.
const (
	AnnotationCPURequest    = "fusebox.dev/sidecar-cpu-request"
	AnnotationCPULimit      = "fusebox.dev/sidecar-cpu-limit"
	AnnotationMemoryRequest = "fusebox.dev/sidecar-memory-request"
	AnnotationMemoryLimit   = "fusebox.dev/sidecar-memory-limit"
)

// AnnotationResetAt resets a policy's breakers whenever it changes to another non-empty value.
const AnnotationResetAt = "fusebox.dev/reset-at"

// Names in an installation.
const (
	SidecarContainer  = "fusebox"
	ManagerNamespace  = "fusebox-system"
	ManagerDeployment = "fusebox-manager"
)
