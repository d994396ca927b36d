// Package wire holds the messages between the manager and its sidecars.
//
// Sidecars outlive managers, so the messages only grow: a field is never renumbered, retyped or given a new meaning.
package wire
