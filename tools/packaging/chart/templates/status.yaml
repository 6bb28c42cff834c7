apiVersion: apps/v1
kind: Deployment
metadata: {{- include "postern.metadata" (list . "status") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "postern.selector" (list . "status") | nindent 6 }}
  # Two versions might disagree about a policy, and overwrite each other's verdicts.
  strategy: {type: Recreate}
  template:
    metadata:
      labels: {{- include "postern.labels" (list . "status") | nindent 8 }}
    spec:
      {{- include "postern.placement" (list . .Values.status) | nindent 6 }}
      serviceAccountName: postern-status
      terminationGracePeriodSeconds: 5
      containers:
        - name: status
          {{- include "postern.program" . | nindent 10 }}
          args: [status]
          securityContext: {{- include "postern.unprivileged" . | nindent 12 }}
          resources: {{ toJson .Values.status.resources }}
