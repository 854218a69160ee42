spec:
  containers:
    - name: kube-scheduler
      livenessProbe: { failureThreshold: 100 }
      startupProbe: { failureThreshold: 100 }
