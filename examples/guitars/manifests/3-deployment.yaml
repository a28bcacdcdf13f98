apiVersion: apps/v1
kind: Deployment
metadata:
  name: guitar-operator
  namespace: guitars
spec:
  replicas: 2 # A leader and a standby.
  selector:
    matchLabels: {app: guitar-operator}
  template:
    metadata:
      labels: {app: guitar-operator}
    spec:
      serviceAccountName: guitar-operator
      containers:
        - name: operator
          image: guitar-operator:dev
          # The name has no registry, so a pull would fetch a stranger's image. Change both together.
          imagePullPolicy: Never
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          livenessProbe:
            httpGet: {path: /livez, port: 8080}
            initialDelaySeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: 8080}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
