---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
imageRepository: images.test
controlPlaneEndpoint: control-plane:6443
etcd:
  local: { imageTag: 3.5.30-0 }
apiServer:
  extraArgs:
    - { name: encryption-provider-config, value: /etc/enc/encryption.yaml }
  # The path differs on the host, so a backup has to follow the mount.
  extraVolumes:
    - { name: enc, hostPath: /etc/kubernetes/enc, mountPath: /etc/enc, readOnly: true, pathType: Directory }
# Under emulation they would miss their leases and exit.
controllerManager:
  extraArgs: [{ name: leader-elect, value: "false" }]
scheduler:
  extraArgs: [{ name: leader-elect, value: "false" }]
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
