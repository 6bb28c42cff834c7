{{- if .Values.metrics.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "postern.metadata" (list . "node") | nindent 2 }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ quote .Values.metrics.port }}
spec:
  clusterIP: None
  selector: {{- include "postern.selector" (list . "node") | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metrics.port }}}
{{- end }}
