{{- range $role := list "node" "status" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "postern.metadata" (list $ $role) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: postern-{{ $role }}
  labels: {{- include "postern.labels" (list $ $role) | nindent 4 }}
rules:
  - apiGroups: [postern.internal]
    resources: [egresspolicies, clusteregresspolicies]
    verbs: [list, watch]
  - apiGroups: [postern.internal]
    resources: [egresspolicies/status, clusteregresspolicies/status]
    verbs: [patch]
  {{- if eq $role "node" }}
  - {apiGroups: [""], resources: [pods, namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- else }}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: postern-{{ $role }}
  labels: {{- include "postern.labels" (list $ $role) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: postern-{{ $role }}}
subjects:
  - {kind: ServiceAccount, name: postern-{{ $role }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
