apiVersion: example.com/v1
kind: Guitar
metadata:
  name: stratocaster
  namespace: guitars
spec:
  brand: Fender
