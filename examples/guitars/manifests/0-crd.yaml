apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: guitars.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Guitar, plural: guitars, singular: guitar}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Review, type: string, jsonPath: .status.review}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                # Leaves room for the "-setup" of its ConfigMap.
                name: {type: string, maxLength: 247}
            spec:
              type: object
              required: [brand]
              properties:
                brand: {type: string, maxLength: 100}
                strings: {type: integer, minimum: 1, default: 6}
            status:
              type: object
              properties:
                review: {type: string}
                observedGeneration: {type: integer}
