spec:
  containers:
    - name: kube-apiserver
      livenessProbe: { failureThreshold: 100 }
      startupProbe: { failureThreshold: 100 }
