{{/*
The hooks and the CNI plugin outlive the DaemonSet's pods by design. So before Helm deletes those,
this Job has each of them clean up its node. Its right to do so exists only for that moment.
*/}}
{{- define "postern.hook" -}}
{{ include "postern.metadata" (list (first .) "uninstall") }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "postern.hook" (list . 0) | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "postern.hook" (list . 0) | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [postern-node], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "postern.hook" (list . 1) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: postern-uninstall}
subjects:
  - {kind: ServiceAccount, name: postern-uninstall, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "postern.hook" (list . 2) | nindent 2 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "postern.labels" (list . "uninstall") | nindent 8 }}
    spec:
      {{- include "postern.placement" (list . .Values.status) | nindent 6 }}
      serviceAccountName: postern-uninstall
      restartPolicy: Never
      # So that it starts whatever state the CNI is in.
      hostNetwork: true
      containers:
        - name: uninstall
          {{- include "postern.program" . | nindent 10 }}
          args: [uninstall, --daemonset=postern-node, --wait={{ .Values.uninstall.wait }}]
          securityContext: {{- include "postern.unprivileged" . | nindent 12 }}
          resources: {{ toJson .Values.status.resources }}
