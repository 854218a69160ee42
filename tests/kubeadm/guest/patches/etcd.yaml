spec:
  containers:
    - name: etcd
      livenessProbe: { failureThreshold: 100 }
      startupProbe: { failureThreshold: 100 }
