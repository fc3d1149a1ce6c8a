# Needs nodes whose container runtime has a handler named runsc.
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: gvisor
handler: runsc
