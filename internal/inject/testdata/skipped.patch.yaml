- op: remove
  path: /metadata/labels/fusebox.dev~1injected
- op: add
  path: /metadata/annotations
  value: {}
- op: add
  path: /metadata/annotations/fusebox.dev~1coverage-gap
  value: 'HostNetwork: The pod uses the node''s network, so capturing its traffic
    would capture the node''s.'
