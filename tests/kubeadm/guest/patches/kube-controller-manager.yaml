spec:
  containers:
    - name: kube-controller-manager
      livenessProbe: { failureThreshold: 100 }
      startupProbe: { failureThreshold: 100 }
