apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cloudmapimports.rollcall.dev
spec:
  group: rollcall.dev
  scope: Namespaced
  names:
    kind: CloudMapImport
    listKind: CloudMapImportList
    plural: cloudmapimports
    singular: cloudmapimport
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
        - {name: Instances, type: integer, jsonPath: .status.readyInstances}
        - {name: Unusable, type: integer, jsonPath: .status.unusableInstances}
        - {name: Service, type: string, jsonPath: .spec.serviceName}
        - {name: Available, type: string, jsonPath: '.status.conditions[?(@.type=="Available")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - name: Message
          type: string
          priority: 1
          jsonPath: '.status.conditions[?(@.type=="Ready")].message'
      schema:
        openAPIV3Schema:
          description: A Cloud Map service whose healthy instances are brought into the cluster.
          type: object
          required: [spec]
          x-kubernetes-validations:
            - message: the name must be one DNS label
              rule: self.metadata.name.matches('^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$')
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: Which instances, and on which ports.
              type: object
              required: [namespaceName, serviceName]
              properties:
                namespaceName:
                  description: The Cloud Map namespace, which must exist, by its name or its ARN.
                  type: string
                  maxLength: 1024
                  pattern: ^[!-~]+$
                serviceName:
                  description: The Cloud Map service.
                  type: string
                  maxLength: 127
                  x-kubernetes-validations:
                    - message: must be dot-separated labels of letters, digits, '_' and '-'
                      rule: >-
                        self.matches(r'^(\w[\w-]{0,61}\w|[A-Za-z0-9])(\.(\w[\w-]{0,61}\w|[A-Za-z0-9]))*$')
                attributes:
                  description: Only instances that have all of these attributes.
                  type: array
                  maxItems: 30
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [key]
                  items:
                    type: object
                    required: [key, value]
                    properties:
                      key:
                        description: The attribute's key.
                        type: string
                        maxLength: 255
                        pattern: ^[!-~]+$
                      value:
                        description: Its value.
                        type: string
                        maxLength: 1024
                        pattern: ^([!-~][ \t!-~]*)?$
                listeners:
                  description: >-
                    The ports that the instances serve. With none, there is one TCP port, each
                    instance's AWS_INSTANCE_PORT.
                  type: array
                  maxItems: 50
                  x-kubernetes-validations:
                    - message: listener names must be unique
                      rule: >-
                        self.all(a, !has(a.name)
                        || self.exists_one(b, has(b.name) && b.name == a.name))
                  items:
                    type: object
                    properties:
                      name:
                        description: A name for the port, by which a Service's port is matched.
                        type: string
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      portMapping:
                        description: The port and what is spoken on it.
                        type: object
                        properties:
                          port:
                            description: Defaults to each instance's AWS_INSTANCE_PORT.
                            type: integer
                            minimum: 1
                            maximum: 65535
                          protocol:
                            description: What is spoken on the port.
                            type: string
                            enum: [http, http2, grpc, tcp, udp]
                            default: tcp
            status:
              description: What the leader has found.
              type: object
              properties:
                observedGeneration:
                  description: The generation of the spec that this status is about.
                  type: integer
                  format: int64
                readyInstances:
                  description: Healthy instances that are being served.
                  type: integer
                unusableInstances:
                  description: Healthy instances that are left out, having no usable address.
                  type: integer
                conditions:
                  description: >-
                    Imported; Ready, which is True when the last poll succeeded and the spec is in
                    order; and Available, which is True while it has a usable instance.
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
