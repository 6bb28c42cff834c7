apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "postern.metadata" (list . "node") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "postern.selector" (list . "node") | nindent 6 }}
  # The new pod takes over before the old one stops, so that no look-up fails.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: {{ .Values.node.maxSurge }}, maxUnavailable: 0}
  template:
    metadata:
      labels: {{- include "postern.labels" (list . "node") | nindent 8 }}
      annotations: {{ toJson .Values.node.podAnnotations }}
    spec:
      {{- include "postern.placement" (list . .Values.node) | nindent 6 }}
      serviceAccountName: postern-node
      hostNetwork: true
      hostPID: true
      # The daemon takes the cluster's resolvers from this pod's resolv.conf.
      dnsPolicy: ClusterFirstWithHostNet
      terminationGracePeriodSeconds: 30
      containers:
        # It declares no port. That would be a host port, beside which the new pod could not start.
        - name: node
          {{- include "postern.program" . | nindent 10 }}
          args:
            - node
            - --cluster-domain={{ .Values.cluster.domain }}
            {{- range .Values.cluster.dns }}
            - {{ printf "--cluster-dns=%s" . | quote }}
            {{- end }}
            {{- range .Values.exemptNamespaces }}
            - --exempt={{ . }}
            {{- end }}
            {{- if .Values.cni.dropIn }}
            - --cni-drop-in
            {{- end }}
            {{- if .Values.metrics.enabled }}
            - "--metrics={{ .Values.metrics.address }}:{{ .Values.metrics.port }}"
            {{- end }}
            {{- if .Values.caSecret }}
            - --ca=/etc/postern/cluster-ca
            {{- end }}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          resources: {{ toJson .Values.node.resources }}
          # A first sync may wait for the API server, and a restart would not hasten it.
          startupProbe:
            exec: {command: [postern-kubernetes, ready]}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 3600
          readinessProbe:
            exec: {command: [postern-kubernetes, ready]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [postern-kubernetes, ready, --alive]}
            periodSeconds: 30
            timeoutSeconds: 10
          volumeMounts:
            - {name: state, mountPath: /run/postern}
            - {name: logs, mountPath: /var/log/postern}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: bpf, mountPath: /sys/fs/bpf, mountPropagation: Bidirectional}
            - {name: cni-bin, mountPath: /host/opt/cni/bin}
            - {name: cni-conf, mountPath: /host/etc/cni/net.d}
            {{- if .Values.caSecret }}
            - {name: ca, mountPath: /etc/postern/cluster-ca, readOnly: true}
            {{- end }}
            {{- if .Values.trustConfigMap }}
            - {name: trust, mountPath: /etc/ssl/certs, readOnly: true}
            {{- end }}
      volumes:
        - {name: state, hostPath: {path: /run/postern, type: DirectoryOrCreate}}
        - {name: logs, hostPath: {path: /var/log/postern, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: bpf, hostPath: {path: /sys/fs/bpf, type: Directory}}
        - {name: cni-bin, hostPath: {path: {{ quote .Values.cni.binDir }}, type: DirectoryOrCreate}}
        - {name: cni-conf, hostPath: {path: {{ quote .Values.cni.confDir }}, type: DirectoryOrCreate}}
        {{- with .Values.caSecret }}
        - {name: ca, secret: {secretName: {{ quote . }}, defaultMode: 256}}
        {{- end }}
        {{- with .Values.trustConfigMap }}
        - name: trust
          configMap: {name: {{ quote . }}, items: [{key: ca.crt, path: ca-certificates.crt}]}
        {{- end }}
