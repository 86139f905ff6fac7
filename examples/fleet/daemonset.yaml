# Profiles every node, and pushes a profile each minute. docs/fleets.md explains the privileges.
#
# Set the image and the receiver's URL. The image needs only the static binary of `make dist`:
#
#   FROM scratch
#   COPY tracelua /tracelua
apiVersion: v1
kind: Namespace
metadata:
  name: tracelua
  labels:
    # The stricter levels forbid hostPID and these capabilities.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: tracelua
  namespace: tracelua
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: tracelua
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tracelua
    spec:
      # To see other pods' processes, and to reach their files through /proc.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: tracelua
          image: registry.example/tracelua:0.1.0
          command: [/tracelua, profile, --hz, "19", --interval, 60s, --push, $(PUSH_URL)]
          env:
            - name: PUSH_URL
              value: http://collector.example:4318
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            # The host name that a container sees is its pod's.
            - name: OTEL_RESOURCE_ATTRIBUTES
              value: host.name=$(NODE_NAME),k8s.node.name=$(NODE_NAME)
            - name: OTEL_EXPORTER_OTLP_HEADERS
              valueFrom:
                secretKeyRef:
                  name: tracelua
                  key: headers
                  optional: true
          securityContext:
            # Kubernetes gives added capabilities to no other user.
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # Root shares its allowance of locked memory with any other profiler on the node.
              add: [SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG, IPC_LOCK]
            seccompProfile:
              type: RuntimeDefault
            # The default profile keeps a container from reading processes that run under another.
            appArmorProfile:
              type: Unconfined
