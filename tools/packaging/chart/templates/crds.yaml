{{- /* These are templates, and not under crds/, so that Helm upgrades and removes them. */}}

{{- define "postern.labelSelector" -}}
type: object
x-kubernetes-map-type: atomic
properties:
  matchLabels:
    type: object
    maxProperties: 64
    additionalProperties: {{ include "postern.labelValue" . }}
    x-kubernetes-validations:
      - rule: self.all(key, key.matches('{{ include "postern.labelKey" . }}'))
        message: each key must be a label's name
  matchExpressions:
    type: array
    maxItems: 64
    items:
      type: object
      required: [key, operator]
      properties:
        key: {type: string, maxLength: 317, pattern: '{{ include "postern.labelKey" . }}'}
        operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
        values: {type: array, maxItems: 1024, items: {{ include "postern.labelValue" . }}}
      x-kubernetes-validations:
        - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
          message: In and NotIn need values, and Exists and DoesNotExist take none
{{- end }}

{{- define "postern.labelKey" -}}
^([a-z0-9.-]+/)?[A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?$
{{- end }}

{{- define "postern.labelValue" -}}
{type: string, maxLength: 63, pattern: '^([A-Za-z0-9]([A-Za-z0-9_.-]*[A-Za-z0-9])?)?$'}
{{- end }}

{{- /*
Takes "allow" or "deny". An entry is a string or an object, so it can have no type, and then the API
server keeps unknown keys and hides the entry from CEL. `anyOf` refuses them: it has one choice for
each set of known keys.
*/}}
{{- define "postern.entries" -}}
type: array
maxItems: 4096
items:
  x-kubernetes-preserve-unknown-fields: true
  description: A destination such as api.example.com or "db:5432", or an object with `to`.
  minLength: 1
  maxLength: 4096
  maxItems: 0
  required: [to]
  properties:
    to: {type: string, minLength: 1, maxLength: 4096, description: The destination.}
    http:
      description: The rule is for these requests only, such as read or "GET /api/**".
      type: array
      minItems: 1
      maxItems: 1024
      items: {type: string, minLength: 1, maxLength: 1024}
    {{- if eq . "allow" }}
    private: {type: boolean, description: The name may resolve to private addresses.}
    check:
      description: How a connection proves its name.
      type: string
      enum: [tls, http, none]
  anyOf:
    - {maxProperties: 1}
    - {maxProperties: 2, required: [http]}
    - {maxProperties: 2, required: [private]}
    - {maxProperties: 2, required: [check]}
    - {maxProperties: 3, required: [http, private]}
    - {maxProperties: 3, required: [http, check]}
    - {maxProperties: 3, required: [private, check]}
    - {maxProperties: 4, required: [http, private, check]}
    {{- else }}
    quiet: {type: boolean, description: "The denial is expected, and is logged as quiet."}
  anyOf:
    - {maxProperties: 1}
    - {maxProperties: 2, required: [http]}
    - {maxProperties: 2, required: [quiet]}
    - {maxProperties: 3, required: [http, quiet]}
    {{- end }}
{{- end }}

{{- range $kind := list "EgressPolicy" "ClusterEgressPolicy" }}
{{- $cluster := hasPrefix "Cluster" $kind }}
{{- $plural := lower $kind | replace "policy" "policies" }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $plural }}.postern.internal
  labels: {{- include "postern.labels" (list $ "api") | nindent 4 }}
spec:
  group: postern.internal
  scope: {{ ternary "Cluster" "Namespaced" $cluster }}
  names:
    kind: {{ $kind }}
    listKind: {{ $kind }}List
    plural: {{ $plural }}
    singular: {{ lower $kind }}
    categories: [postern]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Mode, type: string, jsonPath: .spec.mode}
        - {name: Accepted, type: string, jsonPath: '.status.conditions[?(@.type=="Accepted")].status'}
        - {name: Expires, type: string, jsonPath: .spec.expires}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Pod-Selector, type: string, priority: 1, jsonPath: .spec.podSelector}
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Accepted")].message'
      schema:
        openAPIV3Schema:
          description: >-
            What the pods that it selects may reach. Everything else is denied. The policies that
            select a pod are pooled, and a denial in any of them holds.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              # A forgotten selector must not close every pod.
              required: [{{ ternary "namespaceSelector" "podSelector" $cluster }}]
              # These keys of a policy file reach into the node. They are declared so that a client
              # that lets unknown keys be dropped gets an error too.
              x-kubernetes-validations:
                - rule: '!has(self.proxy)'
                  fieldPath: .proxy
                  message: a pod's policy cannot name a proxy
                - rule: '!has(self.secrets)'
                  fieldPath: .secrets
                  message: a pod's policy cannot have secrets
                - rule: '!has(self.dns) || !has(self.dns.upstream)'
                  fieldPath: .dns.upstream
                  message: a pod keeps its own resolver; set its dnsConfig
                - rule: '!has(self.expires) || !has(self.dns) || !has(self.dns.trusted_ranges)'
                  fieldPath: .dns.trusted_ranges
                  message: would outlast expires; move it to a policy that does not expire
              properties:
                {{- if $cluster }}
                namespaceSelector:
                  description: The namespaces whose pods it may select. {} is all of them.
                  {{- include "postern.labelSelector" . | nindent 18 }}
                {{- end }}
                podSelector:
                  description: The pods that it selects. {} is all of them.
                  {{- include "postern.labelSelector" . | nindent 18 }}
                version: {type: integer, enum: [1]}
                mode:
                  description: >-
                    audit blocks nothing, and logs what would be denied. It holds for a pod only if
                    all its policies say so.
                  type: string
                  enum: [enforce, audit]
                  default: enforce
                use:
                  description: Presets, such as python. `postern presets` lists them.
                  type: array
                  maxItems: 64
                  items:
                    type: string
                    maxLength: 253
                    x-kubernetes-validations:
                      - rule: self.matches('^[a-z0-9-]+$')
                        message: must name a preset, such as python, and not a file
                allow:
                  description: What the pods may reach.
                  {{- include "postern.entries" "allow" | nindent 18 }}
                deny:
                  description: What they may not reach, whatever allows it.
                  {{- include "postern.entries" "deny" | nindent 18 }}
                max_sent:
                  description: A budget for all that each pod sends. The smallest holds.
                  x-kubernetes-int-or-string: true
                  maxLength: 32
                  x-kubernetes-validations:
                    - rule: >-
                        type(self) == int ? self >= 0
                        : self.matches('^([0-9]+|[0-9]+([.][0-9]+)? *([KkMmGgTt][Ii]?)?[Bb])$')
                      message: must be a size such as 100MiB, 1GB or 4096
                inbound:
                  description: For connections made from outside. The kubelet's probes always pass.
                  type: string
                  enum: [allow, deny]
                expires:
                  description: When its allowances end. Its denials stay.
                  type: string
                  format: date-time
                  pattern: '^2[0-4][0-9]{2}-[0-9-]{5}T[0-9:.]{8,18}(Z|[+-][0-9]{2}:[0-9]{2})$'
                dns:
                  type: object
                  properties:
                    trusted_ranges:
                      description: Private ranges into which every allowed name may resolve.
                      type: array
                      maxItems: 64
                      items: {type: string, maxLength: 64, pattern: '^[0-9A-Fa-f:.]+(/[0-9]{1,3})?$'}
                    upstream: {type: array, items: {type: string}, description: Not allowed in a cluster.}
                proxy: {x-kubernetes-int-or-string: true, description: Not allowed in a cluster.}
                secrets:
                  description: Not allowed in a cluster.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                conditions:
                  description: Accepted says whether the spec loads, and if not, why.
                  type: array
                  maxItems: 8
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string, maxLength: 1024}
                      message: {type: string, maxLength: 32768}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                unguarded:
                  description: >-
                    Up to 32 selected pods that the policy cannot hold, by NAMESPACE/NAME. Each pod
                    also has an Event.
                  type: object
                  maxProperties: 32
                  additionalProperties:
                    type: object
                    required: [node, reason]
                    properties:
                      node: {type: string, maxLength: 253}
                      reason: {type: string, maxLength: 1024}
                lastGoodGeneration:
                  description: The last generation that loaded. It holds while the spec is bad.
                  type: integer
                  format: int64
                lastGoodSpec:
                  description: That generation's spec, as JSON, for agents that start meanwhile.
                  type: string
                  maxLength: 262144
{{- end }}
