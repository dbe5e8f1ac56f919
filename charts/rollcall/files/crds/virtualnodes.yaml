# Copied from crds/ by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: virtualnodes.rollcall.dev
spec:
  group: rollcall.dev
  scope: Namespaced
  names:
    kind: VirtualNode
    listKind: VirtualNodeList
    plural: virtualnodes
    singular: virtualnode
    shortNames: [rvn]
    categories: [rollcall]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Pods, type: integer, jsonPath: .status.readyPods}
        - {name: Unready, type: integer, jsonPath: .status.notReadyPods}
        - {name: Registered, type: integer, jsonPath: .status.cloudMap.registeredInstances}
        - {name: Service, type: string, jsonPath: .spec.serviceDiscovery.awsCloudMap.serviceName}
        - {name: Available, type: string, jsonPath: '.status.conditions[?(@.type=="Available")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - name: Cloud-Map-Namespace
          type: string
          priority: 1
          jsonPath: .spec.serviceDiscovery.awsCloudMap.namespaceName
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      schema:
        openAPIV3Schema:
          description: A set of pods, and where Rollcall is to publish the ready ones.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Which pods, on which ports, and where to publish them.
              type: object
              x-kubernetes-validations:
                - message: SRV records need a port; add a listener
                  rule: >-
                    !has(self.serviceDiscovery) || !has(self.serviceDiscovery.awsCloudMap)
                    || !has(self.serviceDiscovery.awsCloudMap.dns)
                    || !has(self.serviceDiscovery.awsCloudMap.dns.recordTypes)
                    || !('SRV' in self.serviceDiscovery.awsCloudMap.dns.recordTypes)
                    || (has(self.listeners) && size(self.listeners) > 0)
              properties:
                podSelector:
                  description: >-
                    Selects pods in this namespace. If it is absent no pod is selected, and if it
                    is empty every pod is.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      description: Labels that a pod must have, with exactly these values.
                      type: object
                      maxProperties: 64
                      additionalProperties:
                        type: string
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                    matchExpressions:
                      description: Requirements that a pod must meet, all of them.
                      type: array
                      maxItems: 64
                      items:
                        type: object
                        required: [key, operator]
                        x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn'])
                              == (has(self.values) && size(self.values) > 0)
                        properties:
                          key:
                            description: The label's key.
                            type: string
                            minLength: 1
                            maxLength: 317
                          operator:
                            description: How the label is compared with the values.
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            description: The values, for In and NotIn.
                            type: array
                            maxItems: 256
                            items:
                              type: string
                              maxLength: 63
                              pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                listeners:
                  description: The ports that the pods serve. The first gives AWS_INSTANCE_PORT.
                  type: array
                  maxItems: 50
                  x-kubernetes-validations:
                    - message: listener names must be unique
                      rule: >-
                        self.all(a, !has(a.name)
                        || self.exists_one(b, has(b.name) && b.name == a.name))
                  items:
                    type: object
                    required: [portMapping]
                    properties:
                      name:
                        description: A name for the port.
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      portMapping:
                        description: The port and what is spoken on it.
                        type: object
                        required: [port]
                        properties:
                          port:
                            description: A number, or the name of a container port.
                            x-kubernetes-int-or-string: true
                            maxLength: 15
                            pattern: ^[a-z0-9]+(-[a-z0-9]+)*$
                            # A name must also have a letter. Before 1.34, Kubernetes ignores
                            # maxLength when it estimates a rule's cost on an int-or-string, and
                            # refuses the CRD if the rule uses matches() or `type(self) == int`.
                            x-kubernetes-validations:
                              - message: must be 1-65535, or the name of a container port
                                rule: >-
                                  type(self) in [int] ? self >= 1 && self <= 65535
                                  : [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
                                  .exists(i, i < size(self) && self.charAt(i) >= 'a')
                          protocol:
                            description: What is spoken on the port.
                            type: string
                            enum: [http, http2, grpc, tcp, udp]
                            default: tcp
                hostnames:
                  description: >-
                    Extra DNS names for these pods, each inside a zone that --dns-zone names.
                  type: array
                  maxItems: 32
                  x-kubernetes-list-type: set
                  items:
                    type: string
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?(\.[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)*$
                serviceDiscovery:
                  description: Where the ready pods are published.
                  type: object
                  properties:
                    awsCloudMap:
                      description: >-
                        Register the ready pods in this Cloud Map service. It may be edited or
                        removed later.
                      type: object
                      required: [namespaceName, serviceName]
                      properties:
                        namespaceName:
                          description: The Cloud Map namespace, which must exist, by its name or its ARN.
                          type: string
                          maxLength: 1024
                          pattern: ^[!-~]+$
                        serviceName:
                          description: The Cloud Map service. Several sources may share one.
                          type: string
                          maxLength: 127
                          x-kubernetes-validations:
                            - message: must be dot-separated labels of letters, digits, '_' and '-'
                              rule: >-
                                self.matches(r'^(\w[\w-]{0,61}\w|[A-Za-z0-9])(\.(\w[\w-]{0,61}\w|[A-Za-z0-9]))*$')
                        attributes:
                          description: Attributes for every instance. They outrank pod labels.
                          type: array
                          maxItems: 24
                          x-kubernetes-list-type: map
                          x-kubernetes-list-map-keys: [key]
                          items:
                            type: object
                            required: [key, value]
                            properties:
                              key:
                                description: Printable ASCII, with no space.
                                type: string
                                maxLength: 255
                                pattern: ^[!-~]+$
                                x-kubernetes-validations:
                                  - message: AWS_* keys and Rollcall's ownership keys are reserved
                                    rule: >-
                                      !self.startsWith('AWS_')
                                      && !(self in ['rollcall.dev/cluster-uid', 'rollcall.dev/owner'])
                              value:
                                description: Printable ASCII that does not start with a space.
                                type: string
                                maxLength: 1024
                                pattern: ^([!-~][ \t!-~]*)?$
                        podLabels:
                          description: The pod labels to copy as attributes, or ["*"] for all.
                          type: array
                          maxItems: 64
                          items: {type: string, minLength: 1, maxLength: 317}
                        healthCheck:
                          description: >-
                            The health check of a service that Rollcall creates. Defaults to the
                            operator's --default-health-check.
                          type: string
                          enum: [None, Custom]
                        dns:
                          description: The records of a service that Rollcall creates in a DNS namespace.
                          type: object
                          properties:
                            ttl:
                              description: In seconds. Defaults to the operator's --default-ttl.
                              type: integer
                              format: int32
                              minimum: 0
                            recordTypes:
                              description: >-
                                A, AAAA, both, or SRV. Defaults to A, or to AAAA where pods' first
                                addresses are IPv6. Cloud Map cannot change them later.
                              type: array
                              minItems: 1
                              maxItems: 2
                              x-kubernetes-list-type: set
                              items: {type: string, enum: [A, AAAA, SRV]}
                              x-kubernetes-validations:
                                - message: SRV cannot be combined with other record types
                                  rule: size(self) == 1 || !('SRV' in self)
                        adopt:
                          description: >-
                            Take over each instance that has no owner and has a selected pod's
                            address as its ID, as external-dns's do.
                          type: boolean
                        createService:
                          description: If false, wait for something else to create the service.
                          type: boolean
                          default: true
                        deletionPolicy:
                          description: >-
                            What becomes of a service that Rollcall created, once it is empty and no
                            source names it. Instances are removed either way.
                          type: string
                          enum: [Delete, Retain]
                          default: Delete
            status:
              description: What Rollcall has found and done.
              type: object
              properties:
                observedGeneration:
                  description: The generation of the spec that this status is about.
                  type: integer
                  format: int64
                readyPods:
                  description: Selected pods that can take traffic.
                  type: integer
                notReadyPods:
                  description: Selected pods that are running but cannot take traffic.
                  type: integer
                ignoredPods:
                  description: Selected pods that have no IP, have finished or are being deleted.
                  type: integer
                cloudMap:
                  description: The Cloud Map service, once it has been found.
                  type: object
                  properties:
                    serviceArn:
                      description: The service's ARN.
                      type: string
                    registeredInstances:
                      description: How many of these pods Cloud Map has confirmed.
                      type: integer
                conditions:
                  description: >-
                    One for each output in use; Ready, which is True when they all match the
                    desired state; and Available, which is True while a pod is ready.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {description: What the condition is about., type: string}
                      status: {description: Whether it holds., type: string, enum: ["True", "False", Unknown]}
                      reason: {description: "Why, in one word.", type: string}
                      message: {description: "Why, and what to do about it.", type: string}
                      lastTransitionTime: {description: When the status last changed., type: string, format: date-time}
                      observedGeneration: {description: The generation that it is about., type: integer, format: int64}
