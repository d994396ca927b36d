apiVersion: v2
name: fusebox
description: Circuit breakers for Kubernetes Services, with no mesh and no code change
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
