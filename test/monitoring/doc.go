// Package monitoring tests config/monitoring: the PodMonitors, the alerts and the dashboard.
package monitoring
