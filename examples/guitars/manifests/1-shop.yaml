apiVersion: v1
kind: Namespace
metadata:
  name: guitars
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: guitar-catalog
  namespace: guitars
