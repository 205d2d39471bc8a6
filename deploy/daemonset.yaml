# One `observatory watch` on each node. Its events are the pod's log. It does not use the Kubernetes API.
apiVersion: v1
kind: Namespace
metadata:
  name: observatory
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: observatory
  namespace: observatory
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: observatory
  template:
    metadata:
      labels:
        app.kubernetes.io/name: observatory
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9477"
    spec:
      # Without it, the node's other processes cannot be seen. The node's modules, mounts and cgroups
      # are read through its pid 1.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: kubernetes.io/arch, operator: In, values: [amd64, arm64] }
      tolerations:
        - operator: Exists
      containers:
        - name: watch
          # Build it with deploy/Containerfile, and push it to a registry of yours.
          image: observatory:0.1.0
          args: [watch, --all, -o, /var/lib/observatory, --listen, "0.0.0.0:9477"]
          ports:
            - name: metrics
              containerPort: 9477
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            initialDelaySeconds: 60
          resources:
            requests:
              cpu: 50m
              memory: 192Mi
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # deploy/observatory.service says what each is for.
              add: [BPF, PERFMON, SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, NET_ADMIN]
            # The default profiles keep a container from reading other containers' processes.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: state, mountPath: /var/lib/observatory}
            - {name: tracing, mountPath: /sys/kernel/tracing, readOnly: true}
            - {name: security, mountPath: /sys/kernel/security, readOnly: true}
            # The runtimes' state and the containers' bundles, at the paths that the node has them.
            - {name: run, mountPath: /run, readOnly: true, mountPropagation: HostToContainer}
      volumes:
        - name: state
          hostPath: {path: /var/lib/observatory, type: DirectoryOrCreate}
        - name: tracing
          hostPath: {path: /sys/kernel/tracing, type: Directory}
        - name: security
          hostPath: {path: /sys/kernel/security, type: Directory}
        - name: run
          hostPath: {path: /run, type: Directory}
