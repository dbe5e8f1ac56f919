apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: localinstances.rollcall.dev
spec:
  group: rollcall.dev
  scope: Cluster
  names:
    kind: LocalInstances
    listKind: LocalInstancesList
    plural: localinstances
    singular: localinstance
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: IPs, type: integer, jsonPath: .status.instanceCount}
        - {name: Revision, type: integer, jsonPath: .status.revision}
        - {name: Complete, type: string, jsonPath: '.status.conditions[?(@.type=="Complete")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: >-
            Which pod has each IP on one Node. Rollcall keeps one for each Node, named after it.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status:
              description: The table. Until it has been written, the Node's pods are unknown.
              type: object
              properties:
                nodeID:
                  description: The Node's name.
                  type: string
                  minLength: 1
                revision:
                  description: Rises with every change, for the life of this object.
                  type: integer
                  format: int64
                instanceCount:
                  description: How many IPs the table has.
                  type: integer
                instances:
                  description: >-
                    By IP, in canonical form. Empty if the Node has no pods; absent if the table is
                    too large to publish.
                  type: object
                  # Or managedFields would repeat every key, and double the object's size.
                  x-kubernetes-map-type: atomic
                  additionalProperties:
                    type: object
                    required: [instanceID, pod, namespace]
                    properties:
                      instanceID: {description: The pod's UID., type: string}
                      pod: {description: The pod's name., type: string}
                      namespace: {description: The pod's namespace., type: string}
                      serviceAccount: {description: The pod's service account., type: string}
                      services:
                        description: The Services that select the pod, directly or through backends.
                        type: array
                        items: {type: string}
                      virtualNodes:
                        description: The VirtualNodes that select the pod.
                        type: array
                        items: {type: string}
                conditions:
                  description: Complete, which is False when the table is too large to publish.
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
