apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: gvisor}
handler: runsc
---
# Unlike "gvisor", this reaches the pod's network. It does so through the node's kernel, with runsc's --network=host.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: gvisor-hostinet}
handler: runsc-hostinet
---
# Its handler's name suggests gVisor, but it is runc.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: liar}
handler: runsc-not
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: folder
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: cohort.test/folder
volumeBindingMode: WaitForFirstConsumer
---
# The tests' users and neighbours live here, so that a test's namespace holds only what the test made.
apiVersion: v1
kind: Namespace
metadata: {name: rig}
